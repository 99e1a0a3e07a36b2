"""Guards as middleware for `create_agent`."""

import itertools
import typing
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Final, NotRequired, TypedDict, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import BaseMessage
from langgraph.prebuilt.tool_node import ToolCallRequest

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.client import GuardrailClient
from guardtrace.conversation.agent import check_turn, unjudged_answer
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.guards.guard import Guard, agent_guards
from guardtrace.langgraph import _nested_calls
from guardtrace.langgraph._compat.callers import listed_beside
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._files import FILE_FIELDS, input_of
from guardtrace.langgraph._messages import MESSAGES, refusal_message
from guardtrace.langgraph._model_step import guard_model_step
from guardtrace.langgraph._restoring import restore_run_output
from guardtrace.langgraph._run import MiddlewareChannel
from guardtrace.langgraph._state import StateCheck
from guardtrace.langgraph._thread_edits import last_reply, withdrawn
from guardtrace.langgraph._tool_step import guard_tool_step
from guardtrace.langgraph._version_check import require_working_version

Handler = Callable[[Any], Awaitable[Any]]
_HOOKS: Final = (
    *("before_agent", "wrap_model_call", "wrap_tool_call", "after_agent"),
    *("abefore_agent", "awrap_model_call", "awrap_tool_call", "aafter_agent"),
)
_instances: Final = itertools.count(1)


class _FileField:
    """The type of a file field that the agent's own state does not declare."""


class GuardrailMiddleware(AgentMiddleware[Any, Any, Any]):
    """Applies guards at agent, LLM and tool scope, to the agent and to all that it calls.

    Put it first in the list, so that the user's turn is judged before other middleware reads it. If an agent
    has several, the first applies the guards of all of them, in order.

    Args:
        guards: Guards, checks or lists of them, such as a policy. A guard with no `scopes` is at LLM scope.
        client: The client to ask, in place of the default one.
        name: Names its steps, in which threads may be waiting. By default a second one is numbered.
    """

    def __init__(
        self, *guards: Guard | Sequence[Guard], client: GuardrailClient | None = None, name: str | None = None
    ) -> None:
        super().__init__()
        self.guards = agent_guards(guards, client)
        self._name = name
        self.state_schema = self._state_schema()
        _nested_calls.install()
        require_working_version()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for hook in _HOOKS:
            if getattr(cls, hook) is not getattr(GuardrailMiddleware, hook):
                raise ConfigError(
                    f"{cls.__name__}.{hook} would replace a step of the guards; "
                    "move it to a middleware of its own, and list that after the guards"
                )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.state_schema = self._state_schema()  # A copy's state field must point at the copy.

    @property
    def name(self) -> str:
        """The same whatever the guards are, so that a deploy does not lose a thread that waits in a step."""
        listed = [each for each in listed_beside(self) if isinstance(each, GuardrailMiddleware)]
        position = listed.index(self) + 1
        return middleware_name(self._name or (str(position) if position > 1 else None))

    def before_agent(self, state: Any, runtime: Any) -> Any:
        return drive(self._hook(BLOCKING, _enter, state))

    async def abefore_agent(self, state: Any, runtime: Any) -> Any:
        return await self._hook(AWAITING, _enter, state)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return drive(self._hook(BLOCKING, guard_model_step, request, _awaitable(handler)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        return await self._hook(AWAITING, guard_model_step, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return drive(self._hook(BLOCKING, guard_tool_step, request, _awaitable(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return await self._hook(AWAITING, guard_tool_step, request, handler)

    def after_agent(self, state: Any, runtime: Any) -> Any:
        return drive(self._hook(BLOCKING, _leave, state))

    async def aafter_agent(self, state: Any, runtime: Any) -> Any:
        return await self._hook(AWAITING, _leave, state)

    async def _hook(
        self, io: Awaiting, hook: Callable[..., Awaitable[Any]], given: Any, *handler: Handler
    ) -> Any:
        context = GraphContext(None, io)
        if self not in context.graph_run.middleware:
            raise ConfigError("GuardrailMiddleware works only in the graph that create_agent made with it")
        if self is not context.graph_run.middleware[0]:
            return await handler[0](given) if handler else None
        context.guards_whole_agent = True
        async with context:
            await restore_run_output(context)
            return await hook(context, given, *handler)

    def _state_schema(self) -> Any:
        fields: dict[str, Any] = dict.fromkeys(
            FILE_FIELDS, NotRequired[Annotated[_FileField, PrivateStateAttr]]
        )
        fields[f"guardrails_{next(_instances)}"] = NotRequired[
            Annotated[Any, PrivateStateAttr, MiddlewareChannel(self)]
        ]
        if (declared := cast(Any, type(self)).state_schema) is not vars(AgentMiddleware)["state_schema"]:
            fields |= typing.get_type_hints(declared, include_extras=True)
        return cast(Any, TypedDict)("GuardrailState", fields)


def middleware_name(name: str | None) -> str:
    return f"GuardrailMiddleware[{name}]" if name else "GuardrailMiddleware"


async def _enter(context: GraphContext, state: Any) -> dict[str, Any] | None:
    """The first step. It also stores the file fields, which are no part of the agent's input schema."""
    task, check = context.task, StateCheck(context, state)
    given = await input_of(task, context.io)
    ours = [
        name
        for name in FILE_FIELDS
        if given.get(name) is not None and _is_file_field(task.channels[name].ValueType)
    ]
    context.state_overrides = files = {name: given[name] for name in ours}
    if check.messages:
        check.messages = await check_turn(context, await _without_open_calls(context, check.messages))
    else:
        await check.run("agent", "pre")
    return {**files, **check.update()} or None


async def _leave(context: GraphContext, state: Any) -> dict[str, Any] | None:
    """The last step. It judges what other middleware has added to the answer, which may have streamed."""
    stop = context.progress.deferred_stop
    if stop and getattr(stop, "refusal", None) is None:
        raise stop  # Other middleware has ended the run before the model's step could raise this.
    check = StateCheck(context, state)
    positions, answer = await unjudged_answer(context, check.messages, context.task.tool_names)
    try:
        check.put(positions, await answer.run_and_record() if positions else [])
    except GuardrailViolation as violation:
        if violation.refusal is None or state.get("structured_response") is not None:
            raise
        check.put(positions, [_refusal_in_place_of(each, violation) for each in answer.given])
    await check.check_structured_answer()
    if (update := check.update()) and context.task.feeds_a_job:
        raise ConfigError(
            "`uipath run` has already taken the job's output from a step of other middleware, so a guard "
            "cannot change it; use BlockAction, or have that middleware write it in `wrap_model_call`"
        )
    return update or None


def _refusal_in_place_of(message: BaseMessage, violation: GuardrailViolation) -> BaseMessage:
    """A tool call and its result keep their places, or a provider would refuse the history."""
    calls = [call.id for call in MESSAGES.tool_calls(message)]
    if calls or message.type == "tool":
        return MESSAGES.emptied(message, violation.refusal or "", calls)
    return refusal_message(violation, message.id)


async def _without_open_calls(context: GraphContext, messages: list[BaseMessage]) -> list[BaseMessage]:
    """A guard's outage or unanswered review leaves a call without a result, which a provider would refuse."""
    end = len(messages)
    while end and messages[end - 1].type == "human":
        end -= 1
    caller, results = last_reply(messages[:end])
    if caller is None or end == len(messages) or len(caller.tool_calls) <= results:
        return messages
    await context.thread_memory.load(context.io)
    if not context.thread_memory.get("open calls", str(caller.id)):
        return messages
    return [withdrawn(caller, messages) if each is caller else each for each in messages]


def _is_file_field(hint: Any) -> bool:
    return hint is _FileField or any(map(_is_file_field, typing.get_args(hint)))


def _awaitable(handler: Callable[[Any], Any]) -> Handler:
    async def call(request: Any) -> Any:
        return handler(request)

    return call

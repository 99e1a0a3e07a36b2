"""Guards as middleware for `create_agent`."""

import functools
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Final, NotRequired, TypedDict, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langchain_core.messages import BaseMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.client import GuardrailClient
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.guards.guard import Guard, guards_of, require_one_way_to_stream, tool_key
from guardtrace.guards.receipts import ThreadRecord
from guardtrace.langgraph import _sentry
from guardtrace.langgraph._adapters import agent_steps, other_steps
from guardtrace.langgraph._adapters.agent_model import ModelStep
from guardtrace.langgraph._adapters.agent_tool import guard_tool_step
from guardtrace.langgraph._adapters.calls import without_refused_arguments
from guardtrace.langgraph._adapters.relay import refuse
from guardtrace.langgraph._blocks import inside_a_tool
from guardtrace.langgraph._content.files import FILE_FIELDS
from guardtrace.langgraph._content.messages import as_messages
from guardtrace.langgraph._guarding import Guarding, past_retries
from guardtrace.langgraph._prompt import Prompt
from guardtrace.langgraph._record import Reducer, records_in

Handler = Callable[[Any], Awaitable[Any]]
_SUBAGENT_TOOL: Final = "task"
"""The tool through which a deep agent calls its subagents, which may have tools that it lacks."""


class GuardrailMiddleware(AgentMiddleware[Any, Any, Any]):
    """Applies guards at agent, LLM and tool scope, to the agent and to all that it calls.

    Put it first in the list: there it can rewrite what other middleware reads, and not only block it.

    Args:
        guards: Guards, checks or lists of them, such as a policy. A guard with no `scopes` is at LLM scope.
        client: The client to ask, in place of the default one.
        name: Names its steps, which waiting threads hold. By default they are numbered in the agent's order.
    """

    def __init__(
        self, *guards: Guard | Sequence[Guard], client: GuardrailClient | None = None, name: str | None = None
    ) -> None:
        super().__init__()
        self.guards = guards_of(guards, client)
        for guard in self.guards:
            guard.scopes = guard.scopes or frozenset({"llm"})
            if not _meets_a_model(guard):
                guard.require_no_model("at tool scope")
        require_one_way_to_stream([guard for guard in self.guards if _meets_a_model(guard)])
        self._name, self._reducer = name, Reducer(self.guards)
        self._record = "guardrails_receipts_1"
        self._named_tools = {tool: guard for guard in self.guards for tool in guard.tools or ()}
        self.__class__ = _with_step(_with_step(cast(Any, type(self)), "before_agent"), "after_agent")
        _sentry.install()

    @property
    def state_schema(self) -> Any:  # type: ignore[override]
        self._record = f"guardrails_receipts_{_position_in_agent(self)}"
        fields = dict.fromkeys(FILE_FIELDS, NotRequired[Annotated[agent_steps.FileField, PrivateStateAttr]])
        fields[self._record] = NotRequired[Annotated[Any, PrivateStateAttr, self._reducer]]
        return cast(Any, TypedDict)("GuardrailState", fields)

    @property
    def name(self) -> str:
        """The same whatever the guards are, so that a deploy does not lose a thread that waits in a step."""
        position = _position_in_agent(self)
        return middleware_name(self._name or (str(position) if position > 1 else None))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return drive(self._hook(BLOCKING, self._model_call, request, _awaitable(handler)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        return await self._hook(AWAITING, self._model_call, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return drive(self._hook(BLOCKING, guard_tool_step, self._reducer, request, _awaitable(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return await self._hook(AWAITING, guard_tool_step, self._reducer, request, handler)

    async def _before_agent(self, io: Awaiting, state: Any) -> Any:
        return await self._hook(io, agent_steps.enter, self._record, state)

    async def _after_agent(self, io: Awaiting, state: Any) -> Any:
        return await self._hook(io, agent_steps.leave, state)

    async def _hook(self, io: Awaiting, work: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        guarding = Guarding(self.guards, io)
        if guarding.task.run is None or self._record not in records_in(guarding.task):
            raise ConfigError("GuardrailMiddleware works only in the graph that create_agent made with it")
        guarding.record = ThreadRecord(guarding.task.read([self._record]).get(self._record))
        other_steps.quieten(guarding)
        with past_retries():
            async with inside_a_tool(guarding.task, io):
                return await work(guarding, *arguments)

    async def _model_call(self, guarding: Guarding, request: ModelRequest[Any], handler: Handler) -> Any:
        tools = {
            each["name"] if isinstance(each, dict) else each.name for each in request.tools if _is_named(each)
        }
        step = ModelStep(guarding, tools := tools | {*guarding.task.tool_names})
        system = [request.system_message] if request.system_message else []
        given = checked = [*system, *as_messages(request.messages)]
        try:
            self._require(tools)
            agent_steps.raise_refusal(guarding)
            messages = await agent_steps.catch_up(guarding, without_refused_arguments(guarding, given))
            checked = await self._check_prompt(step, messages, bool(system))
            if checked != given:
                changes: Any = {"system_message": checked[0]} if system else {}
                request = request.override(**changes, messages=cast(Any, checked[len(system) :]))
            response = await step.run(request, handler)
        except GuardrailViolation as violation:
            if violation.refusal is None or request.response_format:
                raise
            if violation.stage == "pre" and len(step.prompt.messages) == len(given):
                checked = step.prompt.withheld()
            response = ModelResponse([await refuse(guarding.io, violation)])
        finally:
            step.prompt.abandon()
        guarding.run.notes["answered", guarding.task.graph_key] = True
        agent_steps.note_answers(guarding, response.result)
        update = await agent_steps.remembered(guarding, self._record)
        if checked != given and (changed := _in_state(request.state, given, checked)):
            update["messages"] = changed
            if guarding.task.feeds_a_job:
                structured = (
                    {"structured_response": response.structured_response} if request.response_format else {}
                )
                guarding.task.show({"messages": response.result, **structured})
        return ExtendedModelResponse(response, Command(update=update)) if update else response

    @staticmethod
    async def _check_prompt(step: ModelStep, messages: list[BaseMessage], system: bool) -> list[BaseMessage]:
        guarding = step.guarding
        beside = [guard for guard in guarding.at("agent", "pre") if guard.run_in_parallel]
        if beside and ("answered", guarding.task.graph_key) not in guarding.run.notes:
            entry = Prompt(guarding, "agent", beside)
            messages = [*messages[:system], *await entry.check(messages[system:])]
            step.prompt.beside = entry.beside
        return await step.prompt.check(messages, system=system)

    def _require(self, tools: set[str]) -> None:
        missing = self._named_tools.keys() - map(tool_key, tools) if self._named_tools else ()
        if missing and _SUBAGENT_TOOL not in tools:
            tool = min(missing)
            raise ConfigError(
                f"guardrail {self._named_tools[tool].check.name!r} names the tool {tool!r}; the agent has "
                f"{', '.join(sorted(tools)) or 'no tools'}"
            )


def _meets_a_model(guard: Guard) -> bool:
    return guard.applies("agent") or guard.applies("llm")


def middleware_name(name: str | None) -> str:
    return f"GuardrailMiddleware[{name}]" if name else "GuardrailMiddleware"


def _position_in_agent(own: GuardrailMiddleware) -> int:
    """Its number among the guard middleware that `create_agent`, which is calling, was given."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        listed = frame.f_locals.get("middleware") if frame.f_code.co_name == "create_agent" else None
        if isinstance(listed, Sequence) and own in listed:
            return [each for each in listed if isinstance(each, GuardrailMiddleware)].index(own) + 1
    return 1


@functools.cache
def _with_step(base: Any, hook: str) -> Any:
    """`create_agent` adds a step for each hook that a class has, so only those who need this one get it."""

    async def step(
        io: Awaiting, self: GuardrailMiddleware, state: Any, runtime: Any
    ) -> dict[str, Any] | None:
        update = await getattr(self, f"_{hook}")(io, state)
        return {**(await io.call(base, hook, self, state, runtime) or {}), **update} or None

    def blocking(self: GuardrailMiddleware, state: Any, runtime: Any) -> dict[str, Any] | None:
        return drive(step(BLOCKING, self, state, runtime))

    async def awaiting(self: GuardrailMiddleware, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await step(AWAITING, self, state, runtime)

    members = {hook: blocking, f"a{hook}": awaiting}
    for name, member in members.items():
        vars(member).update(vars(getattr(base, name)))  # Such as where a subclass's own hook may jump.
    return type(base.__name__, (base,), members)


def _in_state(state: Any, given: Sequence[BaseMessage], checked: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The changed messages that the thread holds as they were judged, and not just this request."""
    held = {getattr(message, "id", None): message for message in state["messages"]}
    return [
        now
        for now, was in zip(checked, given, strict=True)
        if now is not was and now.id and held.get(now.id) == was
    ]


def _is_named(tool: Any) -> bool:
    return not isinstance(tool, dict) or "name" in tool


def _awaitable(handler: Callable[[Any], Any]) -> Handler:
    async def call(request: Any) -> Any:
        return handler(request)

    return call

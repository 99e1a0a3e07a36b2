"""Guards as middleware for `create_agent`."""

import copy
import dataclasses
import functools
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.client import GuardrailClient
from guardtrace.errors import ConfigError, GuardrailError, GuardrailViolation
from guardtrace.guards.guard import Guard, guards_of, tool_key
from guardtrace.langgraph._adapters.exchange import Exchange
from guardtrace.langgraph._adapters.models import guarded_model_class
from guardtrace.langgraph._adapters.tools import guard_call
from guardtrace.langgraph._compat import quiet
from guardtrace.langgraph._compat.views import view
from guardtrace.langgraph._content.messages import Reading, unseen_from
from guardtrace.langgraph._content.state import check_state
from guardtrace.langgraph._guarding import Guarding
from guardtrace.verdict import Scope


class _State(AgentState[Any]):
    job_attachments: NotRequired[Any]
    inner_state: NotRequired[Any]


class GuardrailMiddleware(AgentMiddleware[Any, Any, Any]):
    """Applies guards at agent, LLM and tool scope. A guard with no `scopes` is at LLM scope.

    Put it first in the list, so that it sees the agent's tools and the replies that others wrap.
    """

    state_schema = _State

    def __init__(self, *guards: Guard | Sequence[Guard], client: GuardrailClient | None = None) -> None:
        super().__init__()
        self.guards = guards_of(guards, client)
        for guard in self.guards:
            guard.scopes = guard.scopes or frozenset({"llm"})
        if any(guard.applies("agent", "pre") for guard in self.guards):
            self.__class__ = _with_entry_check(type(self))
        self._models = _Models()
        self._named_tools = {tool: guard for guard in self.guards for tool in guard.tools or ()}

    @property
    def name(self) -> str:
        """Differs with the guards, since an agent refuses two middleware of one name."""
        return f"GuardrailMiddleware_{zlib.crc32(repr(self.guards).encode()):08x}"

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return drive(self._model_call(BLOCKING, request, _awaitable(handler)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        return await self._model_call(AWAITING, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return drive(self._tool_call(BLOCKING, request, _awaitable(handler)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return await self._tool_call(AWAITING, request, handler)

    async def _model_call(
        self, io: Awaiting, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        tools = {
            tool["name"] if isinstance(tool, dict) else tool.name for tool in request.tools if _is_named(tool)
        }
        self._require(tools)
        guarding = Guarding(self.guards, io, request.state)
        at = unseen_from(request.messages)
        new = request.messages[at:]
        prompt: list[Any] = await guarding.check_messages("llm", "pre", new)
        rewritten = [now for now, was in zip(prompt, new, strict=True) if now is not was]
        if rewritten:
            request = request.override(messages=[*request.messages[:at], *prompt])
        if guarding.at("llm", "post") or guarding.at("agent", "post"):
            response = await _Reply(guarding, prompt, tools).of(self._models, request, handler)
        else:
            response = await handler(request)
        # The state gets the rewrites too, or the next call would show the model the old text.
        kept = [message for message in rewritten if message.id]
        return ExtendedModelResponse(response, Command(update={"messages": kept})) if kept else response

    async def _tool_call(
        self, io: Awaiting, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        guarding, asked = Guarding(self.guards, io, request.state), request.tool_call
        config = request.runtime.config
        scopes: tuple[Scope, ...] = (
            ("tool", "agent") if request.tool and request.tool.return_direct else ("tool",)
        )

        async def call(arguments: dict[str, Any], hold: bool) -> Any:
            sent = request.override(tool_call={**asked, "args": arguments})
            if not hold:
                return await handler(sent)
            # The tool node runs the tool with this very config object, which is this call's own.
            loud = config.copy()
            config.update(quiet.muted(config))
            try:
                return await handler(
                    dataclasses.replace(
                        sent, runtime=dataclasses.replace(sent.runtime, stream_writer=quiet.discard)
                    )
                )
            finally:
                config.update(loud)

        return await guard_call(
            guarding,
            asked["name"],
            asked["args"],
            call,
            call_id=asked["id"],
            callbacks=config.get("callbacks"),
            scopes=scopes,
        )

    def _require(self, tools: set[str]) -> None:
        if self._named_tools and (missing := self._named_tools.keys() - map(tool_key, tools)):
            tool = min(missing)
            raise ConfigError(
                f"guardrail {self._named_tools[tool].check.name!r} names the tool {tool!r}; the agent has "
                f"{', '.join(sorted(tools)) or 'no tools'}"
            )


def _with_entry_check(base: Any) -> Any:
    """`create_agent` adds a step for each hook that a class has, so only those who need this one get it."""

    async def enter(
        io: Awaiting, self: GuardrailMiddleware, state: Any, runtime: Any
    ) -> dict[str, Any] | None:
        update = await check_state(Guarding(self.guards, io, state), "agent", "pre", state)
        return {**(await io.call(base, "before_agent", self, state, runtime) or {}), **update} or None

    def before_agent(self: GuardrailMiddleware, state: Any, runtime: Any) -> dict[str, Any] | None:
        return drive(enter(BLOCKING, self, state, runtime))

    async def abefore_agent(self: GuardrailMiddleware, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await enter(AWAITING, self, state, runtime)

    return type(base.__name__, (base,), {"before_agent": before_agent, "abefore_agent": abefore_agent})


class _Reply(Exchange):
    """The post checks of one model call, run inside the model before any token or checkpoint."""

    def __init__(self, guarding: Guarding, prompt: Sequence[BaseMessage], tools: set[str]) -> None:
        super().__init__(guarding)
        self.prompt = prompt
        self._tools = tools
        self._checked: list[BaseMessage] = []
        self._refusal: GuardrailViolation | GuardrailError | None = None

    @property
    def buffers_output(self) -> bool:
        return super().buffers_output or self.guarding.buffers_output("agent")

    async def before(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        if self._refusal:  # Retry and fallback middleware take it for the model's failure.
            raise self._refusal
        return messages

    async def after(self, replies: list[BaseMessage]) -> list[BaseMessage]:
        try:
            replies = await super().after(replies)
            # A call of anything but a real tool is the agent's structured answer.
            self._checked = await self.guarding.check_messages(
                "agent", "post", replies, input=self.input, skip_calls=self._tools
            )
        except (GuardrailViolation, GuardrailError) as refusal:
            self._refusal = refusal
            raise
        return self._checked

    async def of(
        self, models: "_Models", request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> ModelResponse[Any]:
        guarded = models.guard(request)
        token = models.reply.set(self)
        try:
            in_model = isinstance(request.model, BaseChatModel)
            response: ModelResponse[Any] = await self.guarding.produce(
                lambda: handler(guarded), self.buffers_output and not in_model
            )
        finally:
            models.reply.reset(token)
        if self._refusal:
            raise self._refusal
        spoken: list[BaseMessage] = [message for message in response.result if isinstance(message, AIMessage)]
        if Reading(spoken).parts == Reading(self._checked[:1]).parts:
            return response
        # Other middleware answered in the model's place, or the model is a runnable of another kind.
        checked = dict(zip(map(id, spoken), await self.after(spoken), strict=True))
        if all(checked[id(message)] is message for message in spoken):
            return response
        return ModelResponse([checked.get(id(message), message) for message in response.result])


class _Models:
    """Guards a request's model, and any that later middleware puts in its place, such as a fallback."""

    def __init__(self) -> None:
        self.reply: ContextVar[_Reply] = ContextVar("guardtrace_reply")
        self._model_class = functools.cache(
            lambda base: guarded_model_class(base, lambda io: self.reply.get())
        )
        self._request_class: Callable[[Any], type] = functools.cache(self._make_request_class)

    def guard(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        guarded = copy.copy(request)
        object.__setattr__(guarded, "__class__", self._request_class(type(request)))
        return guarded.override(model=request.model)

    def _make_request_class(self, base: Any) -> type:
        def override(request: Any, **overrides: Any) -> Any:
            model = overrides.get("model")
            if isinstance(model, BaseChatModel) and not getattr(model, marker, False):
                kind = self._model_class(type(model))
                setattr(kind, marker, True)
                overrides["model"] = view(kind, model)
            return base.override(request, **overrides)

        marker = f"guarded_by_{id(self)}"
        return type(base.__name__, (base,), {"override": override})


def _is_named(tool: Any) -> bool:
    return not isinstance(tool, dict) or "name" in tool


def _awaitable(handler: Callable[[Any], Any]) -> Callable[[Any], Awaitable[Any]]:
    async def call(request: Any) -> Any:
        return handler(request)

    return call

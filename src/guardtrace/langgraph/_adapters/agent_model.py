"""One model step of an agent, under middleware: the prompt, whichever model answers it, and the reply."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Final, cast

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from guardtrace._core.context import setting
from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import Parts
from guardtrace.errors import STOPS, ConfigError, GuardrailError, GuardrailViolation
from guardtrace.langgraph._adapters.exchange import Exchange, block_if_spoiled
from guardtrace.langgraph._adapters.models import guarded_model_class, require_streaming
from guardtrace.langgraph._adapters.runnables import GuardedRunnable, inside_wrappers
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.views import view
from guardtrace.langgraph._content.messages import Reading
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._prompt import Prompt

_GUARDED: Final = "__guardtrace_in_agents__"
_steps: Final[ContextVar[tuple["ModelStep", ...]]] = ContextVar("guardtrace_steps", default=())
"""One for each `GuardrailMiddleware` around the current call, outermost first."""
_speaking: Final[ContextVar[tuple["ModelStep", ...]]] = ContextVar("guardtrace_speaking", default=())
"""The steps that will check the reply of the model which is being called."""


def is_speaking() -> bool:
    return bool(_speaking.get())


class ModelStep:
    def __init__(self, guarding: Guarding, tools: set[str]) -> None:
        self.guarding = guarding
        self.tools = tools
        self.prompt = Prompt(guarding, "llm", fixed=guarding.task.fixed_prompt)
        self.stop: GuardrailViolation | GuardrailError | None = None
        """Once a guard has stopped one model, no other is tried."""
        self.cleared: list[Parts] = []
        self._classes: set[type] = set()
        self._source = _source(listeners.ambient())

    async def run(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> ModelResponse[Any]:
        """Takes a request whose prompt has been checked."""
        own, earlier = _AgentExchange(self, is_helper=False), len(self.guarding.outcomes)
        around = [step for step in _steps.get() if step.guarding.task.id == self.guarding.task.id]
        with setting(_steps, (*around, self)), self._unheard(own.buffers_output):
            response: ModelResponse[Any] = await handler(
                _request_class(cast(Any, type(request)))(**vars(request))
            )
        if self.stop:  # Other middleware has swallowed it.
            raise self.stop
        await self.prompt.settle()
        if request.response_format and response.structured_response is None and len(response.result) > 1:
            block_if_spoiled(self.guarding.outcomes[earlier:])
        spoken: list[BaseMessage] = [message for message in response.result if isinstance(message, AIMessage)]
        if not own.judges_replies or Reading(spoken).parts in self.cleared:
            return response
        # Other middleware answered in the model's place, or changed its reply.
        checked = dict(zip(map(id, spoken), await own.after(spoken, own=False), strict=True))
        if all(checked[id(message)] is message for message in spoken):
            return response
        return ModelResponse([checked.get(id(message), message) for message in response.result])

    def guard(self, model: Any) -> Any:
        if isinstance(model, GuardedRunnable) and any(each == self.begin for each in _begins(model)):
            return model
        if isinstance(model, tuple(self._classes)):
            return model
        for _, guard in _AgentExchange(self, is_helper=False).holding:
            if guard.windows and not self._classes:  # A fallback that cannot stream answers whole.
                require_streaming(model, guard.check.name)
        if not isinstance(model, BaseChatModel):
            return GuardedRunnable(model, self.begin)
        self._classes.add(kind := _model_class(type(model)))
        return view(kind, model)

    def begin(self, io: Awaiting, config: RunnableConfig) -> Exchange:
        # LangChain's own middleware says so when it calls the agent's model for a purpose of its own.
        return _AgentExchange(self, is_helper=_source(config) not in (None, self._source))

    def has(self, kind: type) -> bool:
        return kind in self._classes

    def _unheard(self, buffers: bool) -> contextlib.AbstractContextManager[None]:
        """Listeners hear no model in the block but one whose reply this step checks."""
        config = listeners.ambient()
        if not buffers or not listeners.has_listeners(config.get("callbacks")):
            return contextlib.nullcontext()
        callbacks = listeners.deafened(config["callbacks"], models=lambda: self not in _speaking.get())
        return listeners.inheriting({**config, "callbacks": callbacks})


class _AgentExchange(Exchange):
    def __init__(self, step: ModelStep, *, is_helper: bool) -> None:
        super().__init__(step.guarding, step.prompt)
        self._step = step
        self._is_helper = is_helper
        self.scopes = ("llm",) if is_helper else ("llm", "agent")
        # A call of anything but a real tool is the agent's structured answer.
        self.working_calls = step.tools

    @contextlib.contextmanager
    def in_hand(self) -> Iterator[None]:
        speaking = _speaking.get() if self._is_helper else (*_speaking.get(), self._step)
        with super().in_hand(), setting(_speaking, speaking), self._remembering():
            yield

    def can_refuse(self, options: Mapping[str, Any]) -> bool:
        return False  # The middleware does.

    async def before(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        if self._step.stop:
            raise self._step.stop
        with self._remembering():
            return await self.prompt.check(
                messages,
                system=bool(messages) and messages[0].type == "system" and self.prompt.is_extra(messages[0]),
            )

    async def after(
        self, replies: list[BaseMessage], begun: Any = None, *, own: bool = True
    ) -> list[BaseMessage]:
        replies = await super().after(replies, begun, own=own and not self._is_helper)
        if not self._is_helper and self.checked is not None:
            self._step.cleared.append(self.checked)
        return replies

    @contextlib.contextmanager
    def _remembering(self) -> Iterator[None]:
        try:
            yield
        except STOPS as stop:
            self._step.stop = stop
            raise


def _source(config: RunnableConfig) -> object:
    return (config.get("metadata") or {}).get("lc_source")


def _begins(model: Any) -> Iterator[Any]:
    while isinstance(model, GuardedRunnable):
        yield model.begin
        model = model.inner


def _model_class(base: type[BaseChatModel]) -> type[BaseChatModel]:
    """Kept on the base class, which a decorator may have made for a single request."""
    if _GUARDED in vars(base):
        return cast(type[BaseChatModel], vars(base)[_GUARDED])

    def begin(io: Awaiting, config: RunnableConfig) -> Exchange:
        for step in reversed(_steps.get()):
            if step.has(made):
                return step.begin(io, config)
        raise ConfigError("a request's model was called outside the step that it was given for")

    made = guarded_model_class(base, begin)
    setattr(base, _GUARDED, made)
    return made


class _Guarded:
    """A request whose model is guarded, also when later middleware puts another in its place."""

    def __init__(self, **fields: Any) -> None:
        for step in _steps.get():
            fields["model"] = inside_wrappers(fields["model"], step.guard)
        super().__init__(**fields)


@functools.cache
def _request_class(base: Any) -> Any:
    return base if issubclass(base, _Guarded) else type(base.__name__, (_Guarded, base), {})

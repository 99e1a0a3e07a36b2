"""Guards whatever stands where a chat model is expected."""

import contextlib
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.retry import RunnableRetry

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.conversation.sequence import GuardSequence
from guardtrace.errors import STOPS
from guardtrace.langgraph._chat_call import Begin, ChatCall
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._models import guarded_invoke


def inside_wrappers(target: Any, guard: Callable[[Any], Any]) -> Any:
    """The target with `guard` applied to what its bindings and fallbacks wrap."""
    if isinstance(target, RunnableBindingBase):
        update = {"bound": inside_wrappers(target.bound, guard)}
        if isinstance(target, RunnableRetry):
            update["retry_exception_types"] = _but_stops(target.retry_exception_types)
    elif isinstance(target, RunnableWithFallbacks):
        fallbacks = [inside_wrappers(each, guard) for each in target.fallbacks]
        update = {"runnable": inside_wrappers(target.runnable, guard), "fallbacks": fallbacks}
    else:
        return guard(target)
    return target.model_copy(update=update)


def innermost(target: Any) -> Any:
    """The model that is tried first."""
    while isinstance(target, RunnableBindingBase | RunnableWithFallbacks):
        target = target.bound if isinstance(target, RunnableBindingBase) else target.runnable
    return target


def with_retry(guarded: Runnable[Any, Any], **options: Any) -> Runnable[Any, Any]:
    """As `Runnable.with_retry`, but a guard's verdict or error is final."""
    retrying: Runnable[Any, Any] = inside_wrappers(Runnable.with_retry(guarded, **options), lambda same: same)
    return retrying


def _but_stops(retried: Any) -> Callable[[BaseException], bool]:
    """`retried` is some types of exception, or a function that tells."""
    are_types = isinstance(retried, tuple | type)
    return lambda error: (
        not isinstance(error, STOPS) and (isinstance(error, retried) if are_types else retried(error))
    )


def stands_for_a_model(target: Any) -> bool:
    """Such as `init_chat_model` gives for a configurable one."""
    return (
        isinstance(target, Runnable)
        and not isinstance(target, BaseChatModel)
        and hasattr(target, "bind_tools")
    )


class GuardedRunnable(Runnable[Any, Any]):
    """Checks a runnable that is no `BaseChatModel` from outside. Its reply comes whole."""

    def __init__(self, inner: Runnable[Any, Any], begin: Begin, structured: bool = False) -> None:
        self.inner = inner
        self.begin = begin
        self._structured = structured

    def __getattr__(self, name: str) -> Any:
        if name in ("bind_tools", "with_structured_output"):
            structured = self._structured or name != "bind_tools"
            return lambda *args, **kwargs: GuardedRunnable(
                getattr(self.inner, name)(*args, **kwargs), self.begin, structured
            )
        if name in ("profile", "model_name", "model", "model_id"):  # What agents read to pick a strategy.
            return getattr(self.inner, name)
        raise AttributeError(name)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return drive(self._invoke(BLOCKING, input, config, options))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return await self._invoke(AWAITING, input, config, options)

    async def _invoke(self, io: Awaiting, input: Any, config: RunnableConfig | None, options: Any) -> Any:
        async def invoke(call: ChatCall, messages: list[BaseMessage]) -> Any:
            async def ask(messages: list[BaseMessage]) -> list[Any]:
                given = listeners.muted_config(ensure_config(config)) if call.holds_reply else config
                with (
                    call.entered(),
                    listeners.without_streams() if call.holds_reply else contextlib.nullcontext(),
                ):
                    return [await io.call(self.inner, "invoke", messages, given, **options)]

            if not self._structured:
                checked = await call.answer(ask, messages)
                return (checked if call.agent_step else await call.restored(checked))[0]
            await call.prompt.finish_parallel()
            (answer,) = await ask(messages)
            answer = await GuardSequence(
                call.context, [("llm", "post")], answer, input=call.prompt.input
            ).run()
            restorer = None if call.agent_step else await call.answer_restorer()
            return restorer.in_data(answer) if restorer else answer

        def begin(io: Awaiting, config: RunnableConfig) -> ChatCall:
            call = self.begin(io, config)
            call.is_structured = self._structured
            return call

        return await guarded_invoke(begin, io, input, config, options, invoke)

"""Keeps what a call produces from streaming to the caller before a guard has seen it.

A listener is a callback handler that feeds a stream. All other handlers, such as tracers, are observers.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Final, TypeVar, cast

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import LogStreamCallbackHandler
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime

from guardtrace._core.context import setting
from guardtrace.langgraph._compat.task import key_of

T = TypeVar("T")
_NO_TOKENS: Final = (BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token)


def is_listener(handler: BaseCallbackHandler) -> bool:
    if is_tracer(handler) or getattr(handler, "deafness", ()) is None:
        return False
    kind = type(handler)
    return kind.on_llm_new_token not in _NO_TOKENS or _is_langgraphs(handler)


def is_tracer(handler: BaseCallbackHandler) -> bool:
    return isinstance(handler, BaseTracer | AsyncBaseTracer) and not isinstance(
        handler, LogStreamCallbackHandler
    )


def _is_langgraphs(handler: BaseCallbackHandler) -> bool:
    return type(handler).__module__.startswith("langgraph.")


def only(callbacks: Callbacks, *, listeners: bool) -> Callbacks:
    """The listeners, or the observers."""
    return _changed(callbacks, lambda handlers: [each for each in handlers if is_listener(each) == listeners])


def has_listeners(callbacks: Callbacks) -> bool:
    handlers = callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks
    return any(map(is_listener, handlers or ()))


def is_heard(config: RunnableConfig) -> bool:
    """Whether a run with this config streams to anyone."""
    streams = key_of(config.get("configurable", {}), StreamProtocol)
    return has_listeners(config.get("callbacks")) or streams is not None


def discard(_: object) -> None:
    """A stream writer that writes nowhere."""


def muted(config: RunnableConfig) -> RunnableConfig:
    """The config without any way to stream."""
    settings = {
        key: value.override(stream_writer=discard) if isinstance(value, Runtime) else value
        for key, value in config.get("configurable", {}).items()
        if not isinstance(value, StreamProtocol)
    }
    return {**config, "callbacks": silenced(config.get("callbacks")), "configurable": settings}


def silenced(callbacks: Callbacks) -> Callbacks:
    """The callbacks, with listeners that hear nothing.

    They stay what they were for LangChain, so a provider is asked for a stream just as without the guard.
    """
    return _with_twins(callbacks, lambda _: None)


def deafened(
    callbacks: Callbacks,
    *,
    replies: Callable[[], bool] = bool,
    models: Callable[[], bool] = bool,
    tools: Callable[[], bool] = bool,
) -> Callbacks:
    """As `silenced`, but listeners miss only these events, and only while each function returns True.

    `replies` are a model's tokens and result; `models` adds its start.
    """

    def deafness(original: BaseCallbackHandler) -> Callable[[str], bool]:
        missed = {
            "ignore_llm": lambda: models() or replies(),
            "ignore_chat_model": models,
            "ignore_agent": tools,
            # An event stream shows a chain's pieces, which may be a model's tokens.
            "ignore_chain": bool if _is_langgraphs(original) else models,
        }
        return lambda name: getattr(original, name) or missed.get(name, bool)()

    return _with_twins(callbacks, deafness)


def _with_twins(
    callbacks: Callbacks, deafness: Callable[[BaseCallbackHandler], Callable[[str], bool] | None]
) -> Callbacks:
    twins: dict[int, Any] = {}

    def twin_of(handler: BaseCallbackHandler) -> Any:
        if id(handler) not in twins and is_listener(handler):
            twin = twins[id(handler)] = object.__new__(
                _twin_class(cast(Any, getattr(handler, "hearing", type(handler))))
            )
            twin.__dict__, twin.deafness = handler.__dict__, deafness(handler)
        return twins.get(id(handler), handler)

    return _changed(callbacks, lambda handlers: list(map(twin_of, handlers)))


@functools.cache
def _twin_class(base: Any) -> Any:
    def ignoring(name: str) -> property:
        return property(lambda twin: twin.deafness is None or twin.deafness(name))

    switches = {name: ignoring(name) for name in dir(BaseCallbackHandler) if name.startswith("ignore_")}
    members = {"__slots__": ("deafness",), "__module__": base.__module__, "hearing": base}
    return type(base.__name__, (base,), members | switches)


def with_handlers(run_manager: T, handlers: Any) -> T:
    """A run's manager that reports to other handlers."""
    changed: Any = copy.copy(run_manager)
    changed.handlers = handlers
    return changed  # type: ignore[no-any-return]


def ambient() -> RunnableConfig:
    """The config that a runnable called here would inherit."""
    return var_child_runnable_config.get() or {}


def inheriting(config: RunnableConfig) -> AbstractContextManager[None]:
    """Make this the config that runnables called inside the block inherit."""
    return setting(var_child_runnable_config, config)


def within(config: RunnableConfig | None) -> AbstractContextManager[None]:
    """Enter the graph task of a config that was passed as an argument; a chain's later steps get it so."""
    if not config or not (settings := config.get("configurable")):
        return nullcontext()
    inherited = ambient()
    return inheriting({**inherited, "configurable": {**inherited.get("configurable", {}), **settings}})


def quiet() -> AbstractContextManager[None]:
    """Nothing that is called inside the block can stream."""
    return inheriting(muted(config)) if (config := ambient()) else nullcontext()


def unheard_models() -> AbstractContextManager[None]:
    """No model that is called inside the block can stream."""
    if not has_listeners(callbacks := (config := ambient()).get("callbacks")):
        return nullcontext()
    return inheriting({**config, "callbacks": deafened(callbacks, models=lambda: True)})


async def settled(result: Any) -> Any:
    """The result of a callback manager's method, whether the manager is sync or async."""
    return await result if inspect.isawaitable(result) else result


def _changed(
    callbacks: Callbacks, change: Callable[[Iterable[BaseCallbackHandler]], list[BaseCallbackHandler]]
) -> Callbacks:
    if not isinstance(callbacks, BaseCallbackManager):
        return callbacks and change(callbacks)
    changed = callbacks.copy()
    changed.handlers = change(callbacks.handlers)
    changed.inheritable_handlers = change(callbacks.inheritable_handlers)
    return changed

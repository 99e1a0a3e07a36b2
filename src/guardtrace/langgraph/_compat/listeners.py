"""Keeps what a call produces from reaching the caller before a guard has seen it.

A listener is a callback handler that takes tokens or tool results, as each of LangGraph's streams does.
Tracers and all other handlers are observers. A listener is muted through LangChain's `ignore_*` switches, and
keeps its type, so a provider is asked for a stream just as it is without the guard.
"""

import functools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Final

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import LogStreamCallbackHandler
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime

from guardtrace._core.context import setting
from guardtrace.errors import ConfigError
from guardtrace.langgraph._compat.task import is_task_scheduler, key_of

Muting = Callable[[str], bool]
"""Says, when an event occurs, whether the switch of this name is on. It must be a module's own function."""
MODEL_SWITCHES: Final = ("ignore_llm", "ignore_chat_model", "ignore_chain")
"""An event stream shows a chain's pieces, which may be a model's tokens."""


def everything(switch: str) -> bool:
    return True


def everything_but_custom_events(switch: str) -> bool:
    return switch != "ignore_custom_event"


def models(switch: str) -> bool:
    return switch in MODEL_SWITCHES


def tools(switch: str) -> bool:
    return switch == "ignore_agent"


@functools.cache
def _listens(kind: type) -> bool:
    is_log_stream = issubclass(kind, LogStreamCallbackHandler)
    is_tracer = issubclass(kind, BaseTracer | AsyncBaseTracer) and not is_log_stream
    if is_tracer or getattr(kind, "is_a_guard", False) or everything in getattr(kind, "mutings", ()):
        return False
    return any(
        getattr(kind, name) not in (getattr(BaseCallbackHandler, name), getattr(AsyncCallbackHandler, name))
        for name in ("on_llm_new_token", "on_tool_end")
    )


def is_listener(handler: BaseCallbackHandler) -> bool:
    return _listens(_class_of(handler))


def listeners_in(callbacks: Callbacks) -> list[BaseCallbackHandler]:
    handlers = callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks
    return [handler for handler in handlers or () if is_listener(handler)]


def only_listeners(callbacks: Callbacks) -> Callbacks:
    return _changed(callbacks, lambda handlers: [each for each in handlers if is_listener(each)])


def is_heard(config: RunnableConfig) -> bool:
    """Whether a run with this config streams to anyone."""
    streams = key_of(config.get("configurable", {}), StreamProtocol)
    return bool(listeners_in(config.get("callbacks"))) or streams is not None


def muted(callbacks: Callbacks, muting: Muting = everything) -> Callbacks:
    """A copy of the callbacks, in which a muted stand-in shares each listener's state."""
    stand_ins = {}
    for handler in listeners_in(callbacks):
        stand_in = stand_ins[id(handler)] = object.__new__(_muted_class(_class_of(handler), muting))
        stand_in.__dict__ = handler.__dict__
    if not stand_ins:
        return callbacks
    return _changed(callbacks, lambda handlers: [stand_ins.get(id(each), each) for each in handlers])


def mute_in_place(callbacks: Callbacks, muting: Muting) -> None:
    """For a call that has its callbacks already. The change lasts, so `muting` must be narrow."""
    for handler in listeners_in(callbacks):
        handler.__class__ = _muted_class(_class_of(handler), muting)


def muted_config(config: RunnableConfig) -> RunnableConfig:
    """The config without any way to stream."""
    settings: dict[str, Any] = {}
    for key, value in config.get("configurable", {}).items():
        if isinstance(value, Runtime):
            settings[key] = value.override(stream_writer=discard)
        elif is_task_scheduler(value):
            settings[key] = functools.partial(_refuse_task, **value.keywords)
        elif not isinstance(value, StreamProtocol):
            settings[key] = value
    return {**config, "callbacks": muted(config.get("callbacks")), "configurable": settings}


def discard(_: object) -> None:
    """A stream writer that writes nowhere."""


def inherited_config() -> RunnableConfig:
    """The config that a runnable called here would inherit."""
    return var_child_runnable_config.get() or {}


def inheriting(config: RunnableConfig) -> AbstractContextManager[None]:
    """Make this the config that runnables called inside the block inherit."""
    return setting(var_child_runnable_config, config)


def in_task_of(config: RunnableConfig | None) -> AbstractContextManager[None]:
    """Enter the graph task of a config that was passed as an argument, as a chain passes it to its steps."""
    if not config or not (settings := config.get("configurable")):
        return nullcontext()
    inherited = inherited_config()
    return inheriting({**inherited, "configurable": {**inherited.get("configurable", {}), **settings}})


def without_listeners(muting: Muting) -> AbstractContextManager[None]:
    """Mute the listeners that calls inside the block inherit."""
    if not listeners_in(callbacks := (config := inherited_config()).get("callbacks")):
        return nullcontext()
    return inheriting({**config, "callbacks": muted(callbacks, muting)})


def without_streams() -> AbstractContextManager[None]:
    """Nothing that is called inside the block can stream."""
    return inheriting(muted_config(config)) if (config := inherited_config()) else nullcontext()


@functools.cache
def _muted_class(base: type, muting: Muting) -> Any:
    if muting in (mutings := getattr(base, "mutings", ())):
        return base

    def switch(name: str) -> property:
        return property(lambda handler: getattr(super(made, handler), name) or muting(name))

    members: dict[str, Any] = {
        name: switch(name) for name in dir(BaseCallbackHandler) if name.startswith("ignore_")
    }
    members |= {"__slots__": (), "__module__": base.__module__, "mutings": (*mutings, muting)}
    made: Any = type(base.__name__, (base,), members)
    return made


def _class_of(handler: object) -> Any:
    """Untyped, since mypy does not take a handler's class for hashable."""
    return type(handler)


def _refuse_task(*args: Any, **kwargs: Any) -> None:
    raise ConfigError(
        "a @task's result is streamed and stored before a guard around its caller can judge it; "
        "decorate the task's own function, or the model that it calls, instead"
    )


def _changed(
    callbacks: Callbacks, change: Callable[[Iterable[BaseCallbackHandler]], list[BaseCallbackHandler]]
) -> Callbacks:
    if not isinstance(callbacks, BaseCallbackManager):
        return callbacks and change(callbacks)
    changed = callbacks.copy()
    changed.handlers = change(callbacks.handlers)
    changed.inheritable_handlers = change(callbacks.inheritable_handlers)
    return changed

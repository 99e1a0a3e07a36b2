"""Runs code so that nothing it produces streams to the caller before a guard has seen it."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.core import _TracerCore
from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_STREAM

_NO_TOKENS = (BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token)


def _streams(handler: BaseCallbackHandler) -> bool:
    """Whether a handler feeds a stream mode, an event stream or a token queue. Tracers only observe."""
    takes_tokens = type(handler).on_llm_new_token not in _NO_TOKENS and not isinstance(handler, _TracerCore)
    return takes_tokens or hasattr(handler, "tap_output_iter")


def only(callbacks: Callbacks, *, streaming: bool) -> Callbacks:
    """The handlers that stream to the caller, or all the others."""
    if not isinstance(callbacks, BaseCallbackManager):
        return callbacks and [handler for handler in callbacks if _streams(handler) == streaming]
    kept = callbacks.copy()
    for handler in {id(each): each for each in (*kept.handlers, *kept.inheritable_handlers)}.values():
        if _streams(handler) != streaming:
            kept.remove_handler(handler)
    return kept


def has_handlers(callbacks: Callbacks) -> bool:
    return bool(callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks)


def is_heard(config: RunnableConfig) -> bool:
    """Whether a run with this config streams to anyone."""
    listens = has_handlers(only(config.get("callbacks"), streaming=True))
    return listens or CONFIG_KEY_STREAM in config.get("configurable", {})


def discard(_: object) -> None:
    """A stream writer that writes nowhere."""


def muted(config: RunnableConfig) -> RunnableConfig:
    settings = {
        key: value for key, value in config.get("configurable", {}).items() if key != CONFIG_KEY_STREAM
    }
    if runtime := settings.get(CONFIG_KEY_RUNTIME):
        settings[CONFIG_KEY_RUNTIME] = runtime.override(stream_writer=discard)
    return {**config, "callbacks": only(config.get("callbacks"), streaming=False), "configurable": settings}


@contextmanager
def inheriting(config: RunnableConfig | None) -> Iterator[None]:
    """Make this the config that runnables called inside the block inherit."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def within(config: RunnableConfig | None) -> AbstractContextManager[None]:
    """Enter the graph task of a config that was passed as an argument; a chain's later steps get it so."""
    if not config or not (settings := config.get("configurable")):
        return nullcontext()
    inherited = var_child_runnable_config.get() or {}
    return inheriting({**inherited, "configurable": {**inherited.get("configurable", {}), **settings}})


async def quietly(call: Callable[[], Awaitable[Any]]) -> Any:
    config = var_child_runnable_config.get()
    with inheriting(config and muted(config)):
        return await call()


async def settled(result: Any) -> Any:
    """The result of a callback manager's method, whether the manager is sync or async."""
    return await result if inspect.isawaitable(result) else result

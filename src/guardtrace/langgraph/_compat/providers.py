"""What providers keep private about their streams."""

import contextlib
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from typing import Any, Final, TypeVar

from langchain_core.language_models import BaseChatModel

from guardtrace.conversation.iterators import as_async
from guardtrace.langgraph._compat import unsupported

T = TypeVar("T")
NO_NATIVE_EVENTS: Final = {"_stream_chat_model_events": None, "_astream_chat_model_events": None}
"""Members for a guarded model's class. Without them a provider makes protocol events past `_stream`."""

_METHODS: Final = [each for each in vars(BaseChatModel).values() if inspect.isfunction(each)]
for _name in NO_NATIVE_EVENTS:  # `BaseChatModel` does not define them. Its methods look them up by name.
    if not any(_name in method.__code__.co_consts for method in _METHODS):
        raise unsupported(f"`{_name}` has changed")


async def provider_stream(source: Iterable[T] | AsyncIterator[T]) -> AsyncGenerator[T, None]:
    """A model's stream, which hangs up on the provider when it is closed.

    `ChatAnthropic` leaves its response to the garbage collector, and until then the provider goes on writing.
    """
    frame, responses = getattr(source, "gi_frame", None) or getattr(source, "ag_frame", None), None
    try:
        async with contextlib.aclosing(as_async(source)) as items:
            async for item in items:
                responses = _open_responses(frame) if responses is None else responses
                yield item
    finally:
        # A stream that is cancelled before its first item may already have its response.
        for response in _open_responses(frame) if responses is None else responses:
            await response.aclose() if isinstance(source, AsyncIterator) else response.close()


def _open_responses(frame: Any) -> list[Any]:
    local_values = frame.f_locals.values() if frame else ()
    held = [getattr(each, "__dict__", {}).get("http_response") for each in local_values]
    return [each for each in held if getattr(each, "is_closed", None) is False]

"""What the guarded calls around the present code have to tell the calls inside them."""

import dataclasses
from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Final, TypeVar

from guardtrace._core.context import setting
from guardtrace._core.files import entries_of
from guardtrace.conversation.iterators import in_context

if TYPE_CHECKING:
    from guardtrace.langgraph._chat_call import ChatCall
    from guardtrace.langgraph._tool_call import GraphToolCall


T = TypeVar("T")


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class Ambient:
    attachments: tuple[Any, ...] = ()
    """From `use_attachments`."""
    model_step: "ChatCall | None" = None
    """The middleware's check of the agent's model step that is under way."""
    model_calls: "tuple[ChatCall, ...]" = ()
    """The guarded model that is being called: one call for each layer of guards, outermost first."""
    tool_call: "GraphToolCall | None" = None
    """The middleware's check of the tool call that is under way."""


_ambient: Final = ContextVar("guardtrace_ambient", default=Ambient())  # noqa: B039  It is immutable.
ambient: Final = _ambient.get


def with_ambient(**changes: Any) -> AbstractContextManager[None]:
    return setting(_ambient, dataclasses.replace(ambient(), **changes))


def use_attachments(attachments: Any) -> AbstractContextManager[None]:
    """Offer files to every guard that runs inside the block, beside those in a graph's state.

    Args:
        attachments: A list of attachments, a mapping of them by id, or one.
    """
    return with_ambient(attachments=(*ambient().attachments, *entries_of(attachments)))


def with_present_attachments(stream: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """A stream with the files that are offered where it is made, wherever it is read."""
    attachments = ambient().attachments
    return in_context(stream, lambda: with_ambient(attachments=attachments)) if attachments else stream

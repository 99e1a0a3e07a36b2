"""What providers keep private about the end of a stream. No guard's verdict depends on it."""

from typing import Any

from langchain_core.language_models import BaseChatModel


def requires_finish_signal(model: BaseChatModel) -> bool:
    """Whether a stream that just stops is an error. Failing the method, the public setting decides."""
    decide = getattr(model, "_requires_finish_signal", None)
    return bool(decide() if callable(decide) else model.require_finish_signal)


def responses_of(stream: object) -> list[Any]:
    """The open HTTP responses that a model's suspended generator reads from.

    `ChatAnthropic` leaves its own to the garbage collector, and until then the provider goes on writing.
    """
    frame = getattr(stream, "gi_frame", None) or getattr(stream, "ag_frame", None)
    held = (
        [getattr(each, "__dict__", {}).get("http_response") for each in frame.f_locals.values()]
        if frame
        else []
    )
    return [each for each in held if getattr(each, "is_closed", None) is False]

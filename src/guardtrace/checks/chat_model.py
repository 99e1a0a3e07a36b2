"""Calls a LangChain chat model apart from the run that is being guarded."""

import asyncio
import contextlib
import contextvars
import weakref
from typing import Any, Final, Protocol

from opentelemetry.instrumentation.utils import suppress_instrumentation

from guardtrace._core.driver import AWAITING, BLOCKING, background_loop
from guardtrace.errors import ErrorKind, GuardrailError

_KINDS_BY_CLASS: Final[dict[str, ErrorKind]] = {
    "ContextOverflowError": "too_large",
    "ModelAuthenticationError": "unauthorized",
    "ModelPermissionDeniedError": "unauthorized",
    "ModelInvalidRequestError": "bad_request",
    "ModelNotFoundError": "bad_request",
    "ModelRateLimitError": "rate_limited",
    "ModelTimeoutError": "timeout",
    "ModelConnectionError": "unreachable",
    "ModelRefusalError": "bad_response",
    "IncompleteStreamError": "bad_response",
    "LengthFinishReasonError": "bad_response",
    "ContentFilterFinishReasonError": "bad_response",
    "TimeoutError": "timeout",
    "TimeoutException": "timeout",
    "ConnectionError": "unreachable",
    "NetworkError": "unreachable",
}
"""LangChain's standard errors, then those of OpenAI's client, Python and httpx."""
_KINDS_BY_STATUS: Final[dict[object, ErrorKind]] = {
    400: "bad_request",
    401: "unauthorized",
    403: "unauthorized",
    404: "bad_request",
    413: "too_large",
    415: "bad_request",
    422: "bad_request",
    429: "rate_limited",
}
_first_loop: Final[dict[None, "weakref.ref[asyncio.AbstractEventLoop]"]] = {}


class ChatModel(Protocol):
    """A LangChain chat model, or what `bind`, `with_retry` or `with_fallbacks` makes of one."""

    def invoke(self, input: Any, /) -> Any: ...

    async def ainvoke(self, input: Any, /) -> Any: ...


async def ask(model: ChatModel, messages: list[dict[str, Any]]) -> Any:
    """The model's reply. Raises a `GuardrailError` that quotes nothing.

    LangChain finds a run's config, callbacks and stream in context variables, so the call gets none.
    """
    return await asyncio.create_task(_ask_unobserved(model, messages), context=contextvars.Context())


async def _ask_unobserved(model: ChatModel, messages: list[dict[str, Any]]) -> Any:
    from langsmith import tracing_context

    try:
        with suppress_instrumentation(), tracing_context(enabled=False):
            if not _may_use_async_client():
                with contextlib.suppress(NotImplementedError):  # The model has only an async side.
                    return await AWAITING.wait(BLOCKING.start(_invoke(model, messages)))
            return await model.ainvoke(messages)
    except Exception as error:
        failure = GuardrailError(
            _kind_of(error, messages), f"the judge's model raised {type(error).__name__}"
        )
    raise failure


async def _invoke(model: ChatModel, messages: list[dict[str, Any]]) -> Any:
    """On the shared loop, each call gets a thread of its own, which does not hold up the process's exit."""
    return await asyncio.to_thread(model.invoke, messages)


def _may_use_async_client() -> bool:
    """Providers share one async connection pool in a process, and it breaks if a second loop uses it.

    So only the application's first loop awaits the model. Every other caller uses its sync client.
    """
    loop = asyncio.get_running_loop()
    return loop is not background_loop() and _first_loop.setdefault(None, weakref.ref(loop))() is loop


def _kind_of(error: Exception, messages: list[dict[str, Any]]) -> ErrorKind:
    if type(error) is ValueError and not isinstance(messages[-1]["content"], str):
        return "bad_request"  # How an integration refuses a kind of content block that it cannot send.
    classes = {each.__name__ for each in type(error).__mro__}
    known = next((kind for name, kind in _KINDS_BY_CLASS.items() if name in classes), None)
    return known or _KINDS_BY_STATUS.get(getattr(error, "status_code", None), "service_error")

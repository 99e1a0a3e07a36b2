"""The two private methods of a chat model through which every reply that is not streamed passes.

They come before the cache and before any listener hears of the reply, and no public method does.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Final

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatResult

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.langgraph._compat import unsupported

SYNC_HOOK: Final = "_generate_with_cache"
ASYNC_HOOK: Final = "_agenerate_with_cache"

Generate = Callable[[Awaiting, Any, Any, Any, dict[str, Any]], Awaitable[ChatResult]]
"""Takes the model, the messages, the run's manager and the other arguments."""


def hooks(base: type[BaseChatModel], generate: Generate) -> dict[str, Any]:
    """The members with which a subclass takes over."""
    for name in (SYNC_HOOK, ASYNC_HOOK):
        if not callable(getattr(base, name, None)):
            raise unsupported(name)

    def blocking(self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        return drive(_awaited(generate(BLOCKING, self, messages, run_manager, {"stop": stop, **kwargs})))

    async def awaiting(
        self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        return await generate(AWAITING, self, messages, run_manager, {"stop": stop, **kwargs})

    return {SYNC_HOOK: blocking, ASYNC_HOOK: awaiting}


async def generate(
    io: Awaiting, model: BaseChatModel, messages: Any, run_manager: Any, options: Any
) -> ChatResult:
    """Have a model answer within a run that has already begun."""
    result = getattr(model, ASYNC_HOOK if io is AWAITING else SYNC_HOOK)(
        messages, run_manager=run_manager, **options
    )
    answered: ChatResult = await result if io is AWAITING else result
    return answered


async def _awaited(work: Awaitable[Any]) -> Any:
    return await work

"""LangChain answers from an LLM cache without calling a model's hooks, so the cache is wrapped."""

from collections.abc import Callable
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.errors import GuardrailViolation
from guardtrace.langgraph._chat_call import ChatCall


def checked_cache(base: Any, present_call: Callable[[], ChatCall | None]) -> property:
    """A guarded class's `cache` field. It reads as the model's own, except while a cache would be used."""
    inner_layer = _cache_property(base)

    def read(model: Any) -> Any:
        setting = inner_layer.__get__(model) if inner_layer else vars(model)["cache"]
        cache = setting if isinstance(setting, BaseCache) else None if setting is False else get_llm_cache()
        if cache is None:
            return setting
        return _CheckedCache(cache, present_call())

    return property(read, lambda model, value: vars(model).update(cache=value))


def _cache_property(base: Any) -> property | None:
    return next(
        (found for kind in base.__mro__ if isinstance(found := vars(kind).get("cache"), property)), None
    )


class _CheckedCache(BaseCache):
    """A cached reply is judged, and if it is flagged, the model is asked. Rewrites are not cached."""

    def __init__(self, cache: BaseCache, call: ChatCall | None) -> None:
        self._cache = cache
        self._call = call
        """None where no public method has checked the prompt yet. Then the cache is passed over."""

    def lookup(self, prompt: str, llm_string: str) -> Any:
        return drive(self._lookup(BLOCKING, prompt, llm_string))

    async def alookup(self, prompt: str, llm_string: str) -> Any:
        return await self._lookup(AWAITING, prompt, llm_string)

    def update(self, prompt: str, llm_string: str, return_val: Any) -> None:
        if self._call and not self._call.was_rewritten:
            self._cache.update(prompt, llm_string, return_val)

    async def aupdate(self, prompt: str, llm_string: str, return_val: Any) -> None:
        if self._call and not self._call.was_rewritten:
            await self._cache.aupdate(prompt, llm_string, return_val)

    def clear(self, **options: Any) -> None:
        self._cache.clear(**options)

    async def _lookup(self, io: Awaiting, prompt: str, llm_string: str) -> list[ChatGeneration] | None:
        if self._call is None or not (found := await io.call(self._cache, "lookup", prompt, llm_string)):
            return None
        try:
            replies = await self._call.check_reply(
                [getattr(each, "message", AIMessage(each.text)) for each in found]
            )
        except GuardrailViolation as violation:
            if violation.stage == "pre":
                raise
            return None
        self._call.has_reached_provider = True
        return [ChatGeneration(message=reply) for reply in await self._call.restored(replies)]

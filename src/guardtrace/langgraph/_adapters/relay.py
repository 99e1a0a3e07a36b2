"""A chat model that passes on chunks of ours, so that LangChain tells each listener in its own protocol."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.question import inside_a_guard
from guardtrace.langgraph._adapters.chunks import Chunks, as_chunk
from guardtrace.langgraph._adapters.pump import blocking, either
from guardtrace.langgraph._compat.listeners import ambient, muted
from guardtrace.langgraph._compat.providers import requires_finish_signal
from guardtrace.langgraph._content.messages import refusal_message


class NotStreamed(Exception):
    """LangChain would not stream this call."""


class Relay(BaseChatModel):
    source: Callable[[Awaiting, list[BaseMessage], dict[str, Any]], Chunks]
    reply: Any = None
    """What to answer where nobody asks for a stream."""
    streaming: bool | None = None

    @classmethod
    def of(cls, reply: BaseMessage, like: BaseChatModel | None = None) -> "Relay":
        return cls.like(like, lambda *_: either([as_chunk(reply)]), reply=reply, require_finish_signal=False)

    @classmethod
    def like(cls, model: BaseChatModel | None, source: Callable[..., Chunks], **fields: Any) -> "Relay":
        """One that streams just when this model would."""
        copied = ("disable_streaming", "output_version", "callbacks", "tags", "metadata")
        settings = {name: getattr(model, name) for name in copied if model is not None}
        if model is not None and "streaming" in model.model_fields_set:
            settings["streaming"] = getattr(model, "streaming", None)
        settings["require_finish_signal"] = model is not None and requires_finish_signal(model)
        name = "guardtrace" if model is None else model.get_name()
        return cls.model_construct(**(settings | fields), source=source, cache=False, name=name)

    @property
    def _llm_type(self) -> str:
        return "guardtrace"

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        if self.reply is None:
            raise NotStreamed
        return ChatResult(generations=[ChatGeneration(message=self.reply)])

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return self._generate()

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        return blocking(self.source(BLOCKING, messages, {"stop": stop, **kwargs}))

    def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        return self.source(AWAITING, messages, {"stop": stop, **kwargs})


async def refuse(
    io: Awaiting, violation: GuardrailViolation, config: RunnableConfig | None = None
) -> AIMessage:
    """Say a refusal as a model would, so that it streams like any other reply."""
    with inside_a_guard():
        said: AIMessage = await io.call(Relay.of(refusal_message(violation)), "invoke", [], config)
    return said


async def or_refusal(chunks: Chunks, can_refuse: bool) -> Chunks:
    """For a stream of one message, which has a place for a refusal only until it has begun."""
    has_begun = False
    try:
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                has_begun = True
                yield chunk
    except GuardrailViolation as violation:
        if has_begun or violation.refusal is None or not can_refuse:
            raise
        refusal = refusal_message(violation)
        refusal.response_metadata["finish_reason"] = "stop"
        yield as_chunk(refusal)


async def report_usage(io: Awaiting, unused: Sequence[BaseMessage], config: RunnableConfig | None) -> None:
    """A call that ends in an error has no usage, so observers are told of it by a reply without content."""
    for reply in unused:
        if "total_tokens" in (usage := getattr(reply, "usage_metadata", None) or {}):
            named = {key: value for key, value in reply.response_metadata.items() if key.startswith("model")}
            empty = AIMessage("", usage_metadata=usage, response_metadata=named)
            with inside_a_guard():
                await io.call(Relay.of(empty), "invoke", [], muted({**ambient(), **(config or {})}))

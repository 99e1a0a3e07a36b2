"""What is checked around one call of a model, and what the caller then gets."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from guardtrace.langgraph.guarding import Guarding
from guardtrace.langgraph.messages import Reading, unseen_from

REWRITES_KEY: Final = "guardtrace_rewrites"
"""In a reply's `response_metadata`: the pieces of the messages before it, as the model saw them."""


class Exchange:
    """The checks around one call of a model."""

    def __init__(self, guarding: Guarding) -> None:
        self.guarding = guarding
        self.prompt: Sequence[BaseMessage] = ()
        self._rewrites: list[list[Any]] = []

    @property
    def holds(self) -> bool:
        return self.guarding.holds("llm")

    async def before(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        at = unseen_from(messages)
        new = messages[at:]
        self.prompt = await self.guarding.check_messages("llm", "pre", new)
        if not any(guard.rewrites for guard in self.guarding.at("llm", "pre")):
            return messages
        self._rewrites = [
            [back, list(Reading([now]).parts.values)]
            for back, (now, was) in enumerate(zip(reversed(self.prompt), reversed(new), strict=True), 1)
            if now is not was
        ]
        return [*_as_seen(messages[:at]), *self.prompt]

    async def after(self, replies: list[BaseMessage]) -> list[BaseMessage]:
        if not self.guarding.at("llm", "post"):
            return replies
        return await self.guarding.check_messages("llm", "post", replies, input=Reading(self.prompt).parts)

    def stamp(self, reply: BaseMessage) -> BaseMessage:
        """The caller keeps the history, and with it the text from before a rewrite. The reply remembers."""
        if not self._rewrites:
            return reply
        known = reply.response_metadata.get(REWRITES_KEY, [])
        metadata = {**reply.response_metadata, REWRITES_KEY: [*self._rewrites, *known]}
        return reply.model_copy(update={"response_metadata": metadata})

    async def generate(
        self, call: Callable[[list[BaseMessage]], Awaitable[ChatResult]], messages: list[BaseMessage]
    ) -> ChatResult:
        messages = await self.before(messages)
        made: list[ChatResult] = []

        async def replies() -> list[BaseMessage]:
            made.append(await call(messages))
            return [generation.message for generation in made[0].generations]

        raw = await self.guarding.produce(replies, self.holds, "model", self.identity())
        checked = [self.stamp(reply) for reply in await self.after(raw)]
        if made and all(now is was for now, was in zip(checked, raw, strict=True)):
            return made[0]
        return ChatResult(
            generations=[ChatGeneration(message=reply) for reply in checked],
            llm_output=made[0].llm_output if made else None,
        )

    async def held_chunks(
        self, call: Callable[[], Awaitable[list[ChatGenerationChunk]]]
    ) -> list[ChatGenerationChunk]:
        chunks: list[ChatGenerationChunk] = []

        async def replies() -> list[BaseMessage]:
            chunks.extend(await call())
            return merged(chunks)

        raw = await self.guarding.produce(replies, True, "model", self.identity())
        checked = await self.after(raw)
        unchanged = chunks and checked[0] is raw[0]
        return chunks if unchanged else [as_chunk(reply) for reply in checked]

    def stamped(self, chunk: ChatGenerationChunk) -> ChatGenerationChunk:
        """Stamp the first chunk of a stream alone, since merging chunks joins their lists."""
        if self._rewrites:
            chunk = chunk.model_copy(update={"message": self.stamp(chunk.message)})
            self._rewrites = []
        return chunk

    def identity(self) -> object:
        return Reading(self.prompt).parts if self.holds else None


def _as_seen(history: list[BaseMessage]) -> list[BaseMessage]:
    """The history with the rewrites that earlier replies remember."""
    for at, message in enumerate(history):
        for back, values in message.response_metadata.get(REWRITES_KEY, ()):
            reading = Reading(history[at - back : at - back + 1] if back <= at else [])
            if len(reading.parts.values) == len(values) > 0:
                history[at - back] = reading.rewritten(values)[0]
    return history


def merged(chunks: list[ChatGenerationChunk]) -> list[BaseMessage]:
    whole = merge_chat_generation_chunks(chunks)
    return [message_chunk_to_message(whole.message)] if whole else []


def as_chunk(reply: BaseMessage) -> ChatGenerationChunk:
    fields = {name: value for name, value in reply if name in AIMessage.model_fields and name != "type"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))

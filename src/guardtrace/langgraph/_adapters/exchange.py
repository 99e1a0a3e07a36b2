"""What is checked around one call of a model, and what the caller then gets."""

import functools
import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from guardtrace._core.payload import Parts, digest
from guardtrace.langgraph._content.messages import Reading, unseen_from
from guardtrace.langgraph._guarding import Guarding

NOTE_KEY: Final = "guardtrace"
"""A decorated model keeps no state, so it leaves a note in a reply's `response_metadata`.

`rewrites` pairs the digest of a piece of the prompt with what the model saw instead. `system` is the digest
of the system prompt that was checked.
"""


class Exchange:
    """The checks around one call of a model."""

    def __init__(self, guarding: Guarding) -> None:
        self.guarding = guarding
        self.prompt: Sequence[BaseMessage] = ()
        self._note: dict[str, Any] = {}

    @property
    def buffers_output(self) -> bool:
        return self.guarding.buffers_output("llm")

    @functools.cached_property
    def input(self) -> Parts:
        """What was new in the prompt, for use once `before` has run."""
        return Reading(self.prompt).parts

    async def before(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        at = unseen_from(messages)
        places, self.prompt = list(range(at, len(messages))), messages[at:]
        if not (guards := self.guarding.at("llm", "pre")):
            return messages
        if system := list(itertools.takewhile(lambda message: message.type == "system", messages)):
            # It stands before the history, yet a template may fill it anew for each call.
            self._note["system"] = digest(Reading(system).parts)
            if at and _note_of(messages[at - 1]).get("system") != self._note["system"]:
                places[:0] = range(len(system))
        new = [messages[place] for place in places]
        self.prompt = await self.guarding.check_messages("llm", "pre", new)
        if not any(guard.rewrites for guard in guards):
            return messages
        before = Reading(new)
        pieces = zip(before.parts.values, before.values_in(self.prompt), strict=True)
        if rewrites := [[digest(was), now] for was, now in pieces if now is not was]:
            self._note["rewrites"] = rewrites
        checked = dict(zip(places, self.prompt, strict=True))
        return [checked.get(place, message) for place, message in enumerate(_as_seen(messages))]

    async def after(self, replies: list[BaseMessage]) -> list[BaseMessage]:
        if not self.guarding.at("llm", "post"):
            return replies
        return await self.guarding.check_messages("llm", "post", replies, input=self.input)

    def stamp(self, reply: BaseMessage) -> BaseMessage:
        if not self._note:
            return reply
        return reply.model_copy(
            update={"response_metadata": {**reply.response_metadata, NOTE_KEY: self._note}}
        )

    async def generate(
        self, call: Callable[[list[BaseMessage]], Awaitable[ChatResult]], messages: list[BaseMessage]
    ) -> ChatResult:
        messages = await self.before(messages)
        made: list[ChatResult] = []

        async def replies() -> list[BaseMessage]:
            made.append(await call(messages))
            return [generation.message for generation in made[0].generations]

        raw = await self.guarding.produce(replies, self.buffers_output, "model", self.input)
        checked = await self.after(raw)
        # A generation's info, such as log probabilities, holds the text from before a rewrite.
        same = made and all(now is was for now, was in zip(checked, raw, strict=True))
        infos = [each.generation_info for each in made[0].generations] if same else [None] * len(checked)
        generations = [
            ChatGeneration(message=self.stamp(reply), generation_info=info)
            for reply, info in zip(checked, infos, strict=True)
        ]
        return ChatResult(generations=generations, llm_output=made[0].llm_output if made else None)

    async def held_chunks(
        self, call: Callable[[], Awaitable[list[ChatGenerationChunk]]]
    ) -> list[ChatGenerationChunk]:
        chunks: list[ChatGenerationChunk] = []

        async def replies() -> list[BaseMessage]:
            chunks.extend(await call())
            return merged(chunks)

        raw = await self.guarding.produce(replies, True, "model", self.input)
        checked = await self.after(raw)
        unchanged = chunks and checked[0] is raw[0]
        return chunks if unchanged else [as_chunk(reply) for reply in checked]

    def stamped(self, chunk: ChatGenerationChunk) -> ChatGenerationChunk:
        """Stamp the first chunk of a stream alone, since merging chunks joins their metadata."""
        if self._note:
            chunk = chunk.model_copy(update={"message": self.stamp(chunk.message)})
            self._note = {}
        return chunk


def _note_of(message: BaseMessage) -> dict[str, Any]:
    note: dict[str, Any] = message.response_metadata.get(NOTE_KEY, {})
    return note


def _as_seen(messages: list[BaseMessage]) -> list[BaseMessage]:
    """The caller's history still has the text from before each rewrite, which the replies remember."""
    rewrites = {was: now for message in messages for was, now in _note_of(message).get("rewrites", ())}
    if not rewrites:
        return messages
    reading = Reading(messages)
    return reading.rewritten([rewrites.get(digest(piece), piece) for piece in reading.parts.values])


def merged(chunks: list[ChatGenerationChunk]) -> list[BaseMessage]:
    whole = merge_chat_generation_chunks(chunks)
    return [message_chunk_to_message(whole.message)] if whole else []


def as_chunk(reply: BaseMessage) -> ChatGenerationChunk:
    fields = {name: value for name, value in reply if name in AIMessage.model_fields and name != "type"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))

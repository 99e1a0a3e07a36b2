"""Guards a chat model at the four hooks that every way of calling it ends in."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Final

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from guardtrace.langgraph.guarding import Guarding
from guardtrace.langgraph.messages import Reading, unseen_from
from guardtrace.langgraph.views import subclass, view
from guardtrace.loops import AWAITING, BLOCKING, Awaiting, drive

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
            return _merged(chunks)

        raw = await self.guarding.produce(replies, True, "model", self.identity())
        checked = await self.after(raw)
        unchanged = chunks and checked[0] is raw[0]
        return chunks if unchanged else [_as_chunk(reply) for reply in checked]

    def stamped(self, chunk: ChatGenerationChunk) -> ChatGenerationChunk:
        """Stamp the first chunk of a stream alone, since merging chunks joins their lists."""
        if self._rewrites:
            chunk = chunk.model_copy(update={"message": self.stamp(chunk.message)})
            self._rewrites = []
        return chunk

    def identity(self) -> object:
        return Reading(self.prompt).parts if self.holds else None


def guarded_model_class(
    base: type[BaseChatModel], begin: Callable[[Awaiting], Exchange]
) -> type[BaseChatModel]:
    async def generate(
        io: Awaiting, self: BaseChatModel, messages: Any, stop: Any, run_manager: Any, kwargs: Any
    ) -> ChatResult:
        exchange = begin(io)
        holds = exchange.holds

        async def call(messages: list[BaseMessage]) -> ChatResult:
            return await _generate(
                io,
                view(base, self),
                messages,
                stop=stop,
                run_manager=None if holds else run_manager,
                **kwargs,
            )

        result = await exchange.generate(call, messages)
        if holds and run_manager:
            await _announce(io, self, result, run_manager)
        return result

    def _generate_with_cache(
        self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return drive(generate(BLOCKING, self, messages, stop, run_manager, kwargs))

    async def _agenerate_with_cache(
        self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await generate(AWAITING, self, messages, stop, run_manager, kwargs)

    def _stream(
        self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        exchange = begin(BLOCKING)
        source = view(base, self)._stream(drive(exchange.before(messages)), stop=stop, **kwargs)

        async def collect() -> list[ChatGenerationChunk]:
            return list(source)

        if exchange.holds:
            yield from map(exchange.stamped, drive(exchange.held_chunks(collect)))
            return
        chunks = []
        for chunk in source:
            chunks.append(chunk)
            yield exchange.stamped(chunk)
        drive(exchange.after(_merged(chunks)))

    async def _astream(
        self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        exchange = begin(AWAITING)
        source = view(base, self)._astream(await exchange.before(messages), stop=stop, **kwargs)

        async def collect() -> list[ChatGenerationChunk]:
            return [chunk async for chunk in source]

        if exchange.holds:
            for chunk in await exchange.held_chunks(collect):
                yield exchange.stamped(chunk)
            return
        chunks = []
        async for chunk in source:
            chunks.append(chunk)
            yield exchange.stamped(chunk)
        await exchange.after(_merged(chunks))

    members: dict[str, Any] = {
        "_generate_with_cache": _generate_with_cache,
        "_agenerate_with_cache": _agenerate_with_cache,
        # Without these two, LangChain builds its protocol events from `_stream`.
        "_stream_chat_model_events": None,
        "_astream_chat_model_events": None,
    }
    # LangChain streams only from a class that overrides these, so one that cannot must not seem to.
    if base._stream is not BaseChatModel._stream:
        members |= {"_stream": _stream, "_astream": _astream}
    elif base._astream is not BaseChatModel._astream:
        members["_astream"] = _astream
    return subclass(base, members)


async def _generate(io: Awaiting, model: BaseChatModel, *args: Any, **kwargs: Any) -> ChatResult:
    if io is BLOCKING:
        return model._generate_with_cache(*args, **kwargs)
    return await model._agenerate_with_cache(*args, **kwargs)


class _Announcer(BaseChatModel):
    """Streams a finished reply, so that LangChain tells each kind of listener in its own protocol."""

    reply: Any

    @property
    def _llm_type(self) -> str:
        return "guardtrace"

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply)])

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        yield _as_chunk(self.reply)


async def _announce(io: Awaiting, model: BaseChatModel, result: ChatResult, run_manager: Any) -> None:
    for at, generation in enumerate(result.generations):
        generation.message.id = generation.message.id or f"lc_run--{run_manager.run_id}-{at}"
    if run_manager.handlers and result.generations:
        streaming = {"stream": True} if getattr(model, "streaming", None) is True else {}
        announcer = _Announcer(
            reply=result.generations[0].message,
            cache=False,
            disable_streaming=model.disable_streaming is True,
        )
        await _generate(io, announcer, [], run_manager=run_manager, **streaming)


def _as_seen(history: list[BaseMessage]) -> list[BaseMessage]:
    """The history with the rewrites that earlier replies remember."""
    for at, message in enumerate(history):
        for back, values in message.response_metadata.get(REWRITES_KEY, ()):
            reading = Reading(history[at - back : at - back + 1] if back <= at else [])
            if len(reading.parts.values) == len(values) > 0:
                history[at - back] = reading.rewritten(values)[0]
    return history


def _merged(chunks: list[ChatGenerationChunk]) -> list[BaseMessage]:
    whole = merge_chat_generation_chunks(chunks)
    return [message_chunk_to_message(whole.message)] if whole else []


def _as_chunk(reply: BaseMessage) -> ChatGenerationChunk:
    fields = {name: value for name, value in reply if name in AIMessage.model_fields and name != "type"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))

"""Guards a chat model at the four hooks that every way of calling it ends in."""

import itertools
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.langgraph._adapters.exchange import Exchange, as_chunk, merged
from guardtrace.langgraph._compat.quiet import within
from guardtrace.langgraph._compat.views import subclass, view


def guarded_model_class(
    base: type[BaseChatModel], begin: Callable[[Awaiting], Exchange]
) -> type[BaseChatModel]:
    async def generate(
        io: Awaiting, self: BaseChatModel, messages: Any, stop: Any, run_manager: Any, kwargs: Any
    ) -> ChatResult:
        exchange = begin(io)
        holds = exchange.buffers_output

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

        if exchange.buffers_output:
            yield from map(exchange.stamped, drive(exchange.held_chunks(collect)))
            return
        chunks = []
        for chunk in source:
            chunks.append(chunk)
            yield exchange.stamped(chunk)
        drive(exchange.after(merged(chunks)))

    async def _astream(
        self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        exchange = begin(AWAITING)
        source = view(base, self)._astream(await exchange.before(messages), stop=stop, **kwargs)

        async def collect() -> list[ChatGenerationChunk]:
            return [chunk async for chunk in source]

        if exchange.buffers_output:
            for chunk in await exchange.held_chunks(collect):
                yield exchange.stamped(chunk)
            return
        chunks = []
        async for chunk in source:
            chunks.append(chunk)
            yield exchange.stamped(chunk)
        await exchange.after(merged(chunks))

    members: dict[str, Any] = {
        **_entry_points(base),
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


def _entry_points(base: type[BaseChatModel]) -> dict[str, Any]:
    """The hooks are not given the config, which holds the run's files and its means to pause."""

    def invoke(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        with within(config):
            return base.invoke(self, input, config, **kwargs)

    async def ainvoke(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        with within(config):
            return await base.ainvoke(self, input, config, **kwargs)

    def stream(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Iterator[Any]:
        chunks = iter(base.stream(self, input, config, **kwargs))
        with within(config):  # Never across a yield, where it would reach the caller.
            first = list(itertools.islice(chunks, 1))
        yield from itertools.chain(first, chunks)

    async def astream(self: Any, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        chunks = aiter(base.astream(self, input, config, **kwargs))
        with within(config):
            first = await anext(chunks, None)
        if first is not None:
            yield first
            async for chunk in chunks:
                yield chunk

    return {"invoke": invoke, "ainvoke": ainvoke, "stream": stream, "astream": astream}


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
        yield as_chunk(self.reply)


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
        announced = await _generate(io, announcer, [], run_manager=run_manager, **streaming)
        # Under another id, listeners would take the finished reply for a second one.
        result.generations[0].message.id = announced.generations[0].message.id

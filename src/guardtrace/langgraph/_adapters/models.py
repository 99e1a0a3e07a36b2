"""Guards a chat model: its prompt at its public methods, and its reply before any listener hears of it."""

import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any, Final

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, ensure_config

from guardtrace._core.context import setting
from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.langgraph._adapters.chunks import Chunks, as_chunk
from guardtrace.langgraph._adapters.exchange import Exchange
from guardtrace.langgraph._adapters.pump import blocking, either, from_provider
from guardtrace.langgraph._adapters.relay import NotStreamed, Relay, or_refusal, refuse, report_usage
from guardtrace.langgraph._adapters.streams import released, streams_early
from guardtrace.langgraph._blocks import inside_a_tool
from guardtrace.langgraph._compat import listeners, models, unsupported
from guardtrace.langgraph._compat.views import subclass, view
from guardtrace.langgraph._content.files import supplied, with_files
from guardtrace.langgraph._content.messages import Reading, prompt_messages
from guardtrace.langgraph._guarding import past_retries

Begin = Callable[[Awaiting, RunnableConfig], Exchange]
_PLAIN: Final = "__guardtrace_plain__"


def guarded_model_class(base: type[BaseChatModel], begin: Begin) -> type[BaseChatModel]:
    layer = _Layer(base, begin)

    def invoke(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        return drive(layer.invoke(BLOCKING, self, input, config, options))

    async def ainvoke(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        return await layer.invoke(AWAITING, self, input, config, options)

    def stream(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        return blocking(with_files(layer.stream(BLOCKING, self, input, config, options), supplied.get()))

    def astream(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        return with_files(layer.stream(AWAITING, self, input, config, options), supplied.get())

    def _stream(self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
        return blocking(layer.chunks(self, BLOCKING, messages, {"stop": stop, **options}))

    def _astream(self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
        return layer.chunks(self, AWAITING, messages, {"stop": stop, **options})

    def events(name: str) -> Callable[..., Any]:
        def method(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
            # A provider may make these events by itself, past every hook.
            if options.get("version") == "v3":
                relay = Relay.like(self, functools.partial(layer.one_message, self, supplied.get()))
                return getattr(relay, name)(input, config, **options)
            made = getattr(base, name)(self, input, config, **options)
            return with_files(made, supplied.get()) if isinstance(made, AsyncGenerator) else made

        return method

    members: dict[str, Any] = {
        **{each.__name__: each for each in (invoke, ainvoke, stream, astream)},
        **{name: events(name) for name in ("stream_events", "astream_events")},
        **models.hooks(base, layer.generate),
        _PLAIN: layer.plain,
    }
    # LangChain streams only from a class that overrides these, so one that cannot must not seem to.
    members |= {
        each.__name__: each for each, io in ((_stream, BLOCKING), (_astream, AWAITING)) if _streams(base, io)
    }
    return subclass(base, members)


def require_streaming(model: Any, guardrail: str) -> None:
    """Refuse windows for a model that has no stream to judge."""
    kind = model if isinstance(model, type) else type(model)
    if (
        not issubclass(kind, BaseChatModel)
        or not _streams(kind, AWAITING)
        or (model is not kind and _is_off(model, {}))
    ):
        raise ConfigError(f"guardrail {guardrail!r}: stream='windows' needs a chat model that streams")


def _is_off(model: Any, options: dict[str, Any]) -> bool:
    """Whether the model's settings keep this call from streaming."""
    if model.disable_streaming is True or (model.disable_streaming and options.get("tools")):
        return True
    return "streaming" in model.model_fields_set and model.streaming is False


def _streams(kind: type[BaseChatModel], io: Awaiting) -> bool:
    has_async = kind._astream is not BaseChatModel._astream
    return kind._stream is not BaseChatModel._stream or (io is AWAITING and has_async)


async def call_whole(
    exchange: Exchange, call: Callable[[Any, RunnableConfig], Any], input: Any, config: Any, options: Any
) -> Any:
    """Check a prompt, make the call, and make sure that what it returned was checked."""
    if not exchange.owns_prompt:  # Middleware sees to the tool around it.
        return await _call_whole(exchange, call, input, config, options)
    async with inside_a_tool(exchange.guarding.task, exchange.guarding.io, own_step=True):
        return await _call_whole(exchange, call, input, config, options)


async def _call_whole(
    exchange: Exchange, call: Callable[[Any, RunnableConfig], Any], input: Any, config: Any, options: Any
) -> Any:
    io, config = exchange.guarding.io, ensure_config(config)
    try:
        given = prompt_messages(input)
        messages = await exchange.before(given)
        if exchange.buffers_output and listeners.has_listeners(config.get("callbacks")):
            config["callbacks"] = listeners.deafened(config["callbacks"], replies=lambda: not exchange.hooked)
        with exchange.in_hand():
            return await call(messages, config)
    except GuardrailViolation as violation:
        if violation.refusal is None or not exchange.can_refuse(options):
            raise
        return await refuse(io, violation, config)
    finally:
        if exchange.owns_prompt:
            exchange.prompt.abandon()
        await report_usage(io, exchange.unused, config)


class _Layer:
    """One set of guards around one class of model."""

    def __init__(self, base: type[BaseChatModel], begin: Begin) -> None:
        self.plain: type[BaseChatModel] = getattr(base, _PLAIN, base)
        self._base = base
        self._begin = begin
        self._entered: ContextVar[Exchange | None] = ContextVar("guardtrace_exchange", default=None)

    async def invoke(self, io: Awaiting, model: Any, input: Any, config: Any, options: dict[str, Any]) -> Any:
        async def call(messages: list[BaseMessage], config: RunnableConfig) -> Any:
            async def ask(messages: list[BaseMessage]) -> list[BaseMessage]:
                with setting(self._entered, exchange):
                    return [await io.call(self._base, "invoke", model, messages, config, **options)]

            if not self._overrides(
                "invoke", "ainvoke", "generate", "agenerate", "generate_prompt", "agenerate_prompt"
            ):
                (reply,) = await ask(messages)
                if not exchange.hooked:
                    raise unsupported(models.ASYNC_HOOK if io is AWAITING else models.SYNC_HOOK)
                return reply
            # The class may answer without its hooks, or change the reply after them.
            with listeners.quiet() if exchange.buffers_output else contextlib.nullcontext():
                replies = await ask(messages)
            if Reading(replies).parts != exchange.checked:
                replies = await exchange.after(replies)
            return exchange.stamp(replies[0])

        with listeners.within(config), past_retries():
            exchange = self._begin(io, config or RunnableConfig())
            return await call_whole(exchange, call, input, config, options)

    async def stream(
        self, io: Awaiting, model: Any, input: Any, config: Any, options: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        if (_is_off(model, options) or not _streams(self._base, io)) and not self._overrides(
            "stream", "astream"
        ):
            yield await self.invoke(io, model, input, config, options)
            return
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.enter_context(past_retries())
            try:
                # Contexts are never held across a yield, where they would reach the caller.
                with listeners.within(config):
                    exchange = self._begin(io, config or RunnableConfig())
                    await cleanup.enter_async_context(
                        inside_a_tool(exchange.guarding.task, io, own_step=True)
                    )
                    cleanup.callback(exchange.prompt.abandon)
                    cleanup.push_async_callback(report_usage, io, exchange.unused, config)
                    messages = await exchange.before(prompt_messages(input))
                    chunks = self._public_stream(exchange, model, messages, config, options)
                    cleanup.push_async_callback(chunks.aclose)
                    cleanup.push_async_callback(exchange.close)  # First, or the garbage collector gets to it.
                    with setting(self._entered, exchange), exchange.in_hand():
                        first = await anext(chunks, None)
                if not exchange.hooked:
                    raise unsupported("_stream")
                if first is not None:
                    yield first
                async for chunk in chunks:
                    yield chunk
            except GuardrailViolation as violation:
                if violation.refusal is None or not exchange.can_refuse(options):
                    raise
                yield as_chunk(await refuse(io, violation, config)).message

    async def generate(
        self, io: Awaiting, model: Any, messages: Any, run_manager: Any, options: Any
    ) -> ChatResult:
        async with self._taken_over(io, messages) as (exchange, messages):
            if exchange.judges_replies or exchange.buffers_output:
                has_cache = model.cache is not False and (model.cache or get_llm_cache()) is not None
                is_heard = run_manager is not None and listeners.has_listeners(run_manager.handlers)
                if is_heard and streams_early(exchange) and _streams(self._base, io) and not has_cache:
                    with contextlib.suppress(NotStreamed):
                        return await self._generate_by_stream(exchange, model, messages, run_manager, options)
            return await self._generate_whole(
                exchange, view(self._base, model), messages, run_manager, options
            )

    async def chunks(self, model: Any, io: Awaiting, messages: Any, options: Any) -> Chunks:
        async with self._taken_over(io, messages) as (exchange, messages):
            exchange.stream = released(exchange, self._source(io, model, options), messages)
            try:
                async for chunk in exchange.stream:
                    yield chunk
            finally:
                await exchange.close()

    def one_message(self, model: Any, files: Any, io: Awaiting, messages: Any, options: Any) -> Chunks:
        can_refuse = self._begin(io, {}).can_refuse(options)
        return with_files(or_refusal(self.chunks(model, io, messages, options), can_refuse), files)

    def _overrides(self, *names: str) -> bool:
        return any(getattr(self.plain, name) is not getattr(BaseChatModel, name) for name in names)

    @contextlib.asynccontextmanager
    async def _taken_over(
        self, io: Awaiting, messages: list[BaseMessage]
    ) -> AsyncIterator[tuple[Exchange, list[BaseMessage]]]:
        """The exchange that a public method began; or a new one, for a way in such as `generate`."""
        with past_retries(), contextlib.ExitStack() as cleanup:
            if (exchange := self._entered.get()) is None or exchange.hooked:
                exchange = self._begin(io, {})
                if exchange.owns_prompt:
                    cleanup.callback(exchange.prompt.abandon)
                messages = await exchange.before(messages)
            exchange.hooked = True
            exchange.guarding.io = io  # An async call of a sync class goes on in a thread.
            yield exchange, messages

    async def _public_stream(
        self, exchange: Exchange, model: Any, messages: list[BaseMessage], config: Any, options: Any
    ) -> AsyncGenerator[Any, None]:
        name = "astream" if exchange.guarding.io is AWAITING else "stream"
        if not self._overrides("stream", "astream"):
            async with contextlib.aclosing(
                either(getattr(self._base, name)(model, messages, config, **options))
            ) as own:
                async for message in own:
                    yield message
            return

        async def source(messages: list[BaseMessage]) -> Chunks:
            quiet = listeners.muted(ensure_config(config)) if exchange.buffers_output else config
            own = either(getattr(view(self._base, model), name)(messages, quiet, **options))
            async with contextlib.aclosing(own):
                async for message in own:
                    is_chunk = hasattr(message, "chunk_position")
                    yield ChatGenerationChunk(message=message) if is_chunk else as_chunk(message)

        # The class streams in a way of its own, so its chunks are checked from outside.
        exchange.hooked = True
        async with contextlib.aclosing(released(exchange, source, messages)) as chunks:
            async for chunk in chunks:
                yield chunk.message

    def _source(self, io: Awaiting, model: Any, options: Any) -> Callable[[list[BaseMessage]], Chunks]:
        inner = view(self._base, model)
        return lambda messages: from_provider(
            (inner._astream if io is AWAITING else inner._stream)(messages, **options)
        )

    async def _generate_by_stream(
        self, exchange: Exchange, model: Any, messages: Any, run_manager: Any, options: Any
    ) -> ChatResult:
        async def source(io: Awaiting, messages: list[BaseMessage], options: Any) -> Chunks:
            if model.rate_limiter:
                await io.call(model.rate_limiter, "acquire", blocking=True)
            exchange.stream = released(exchange, self._source(io, model, options), messages)
            async for chunk in exchange.stream:
                yield chunk

        try:
            return await models.generate(
                exchange.guarding.io, Relay.like(model, source), messages, run_manager, options
            )
        finally:
            await exchange.close()

    @staticmethod
    async def _generate_whole(
        exchange: Exchange, model: BaseChatModel, messages: Any, run_manager: Any, options: Any
    ) -> ChatResult:
        io, made = exchange.guarding.io, list[ChatResult]()
        is_held = (
            exchange.buffers_output
            and run_manager is not None
            and listeners.has_listeners(run_manager.handlers)
        )
        unheard = run_manager
        if is_held:
            unheard = listeners.with_handlers(run_manager, listeners.silenced(run_manager.handlers))

        async def ask(messages: list[BaseMessage]) -> list[BaseMessage]:
            made[:] = [await models.generate(io, model, messages, unheard, options)]
            return [generation.message for generation in made[0].generations]

        checked, unchanged = await exchange.answer(ask, messages)
        # A generation's info, such as log probabilities, holds the text from before a rewrite.
        infos = [each.generation_info for each in made[0].generations] if unchanged else [None] * len(checked)
        generations = [
            ChatGeneration(message=exchange.stamp(reply), generation_info=info)
            for reply, info in zip(checked, infos, strict=True)
        ]
        if is_held and generations:
            reply, hearing = generations[0].message, listeners.only(run_manager.handlers, listeners=True)
            asked = {"stream": True} if options.get("stream") else {}
            relay = Relay.of(reply, model).model_copy(update={"streaming": True} if asked else {})
            said = await models.generate(io, relay, [], listeners.with_handlers(run_manager, hearing), {})
            reply.id = said.generations[
                0
            ].message.id  # Under another, listeners would take it for a second reply.
        return ChatResult(generations=generations, llm_output=made[0].llm_output if made else None)

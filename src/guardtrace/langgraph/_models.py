"""Guards a chat model by a subclass of its class.

The prompt is checked at the public methods, before any callback sees it. The reply is checked inside
`_generate` and `_stream`, the two hooks of every chat model, so listeners hear only of what has passed.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, Final

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, BaseMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, ensure_config

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.conversation.chunks import Chunks
from guardtrace.conversation.history import check_as_history
from guardtrace.conversation.iterators import as_async, blocking, in_context
from guardtrace.conversation.streams import checked_stream
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.langgraph._ambient import ambient, with_ambient, with_present_attachments
from guardtrace.langgraph._chat_call import Begin, ChatCall, say_refusal
from guardtrace.langgraph._chunks import CHUNKS, as_chunk
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.providers import NO_NATIVE_EVENTS, provider_stream
from guardtrace.langgraph._compat.views import subclass, view
from guardtrace.langgraph._messages import as_messages, refusal_message
from guardtrace.langgraph._model_cache import checked_cache

_PLAIN_CLASS: Final = "__guardtrace_plain__"
_ATTACHMENTS: Final = "__guardtrace_attachments__"
_INVOKING: Final = ("invoke", "ainvoke", "generate", "agenerate", "generate_prompt", "agenerate_prompt")


def guarded_model_class(base: type[BaseChatModel], begin: Begin) -> type[BaseChatModel]:
    layer = _Layer(base, begin)

    class Members:
        def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
            return drive(layer.invoke(BLOCKING, self, input, config, options))

        async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
            return await layer.invoke(AWAITING, self, input, config, options)

        def stream(self, input: Any, config: Any = None, **options: Any) -> Any:
            return blocking(layer.stream(BLOCKING, self, input, config, options))

        def astream(self, input: Any, config: Any = None, **options: Any) -> Any:
            return layer.stream(AWAITING, self, input, config, options)

        def stream_events(self, *args: Any, **options: Any) -> Any:
            return base.stream_events(_with_attachments(self), *args, **options)

        def astream_events(self, *args: Any, **options: Any) -> Any:
            made = base.astream_events(_with_attachments(self), *args, **options)
            return with_present_attachments(made) if isinstance(made, AsyncGenerator) else made

        def get_num_tokens_from_messages(self, messages: Any, *args: Any, **options: Any) -> int:
            checked = drive(layer.for_counting(messages))
            return view(base, self).get_num_tokens_from_messages(checked, *args, **options)

        def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
            return drive(layer.generate(BLOCKING, self, messages, run_manager, {"stop": stop, **options}))

        async def _agenerate(
            self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
        ) -> Any:
            return await layer.generate(AWAITING, self, messages, run_manager, {"stop": stop, **options})

        def _stream(self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
            return blocking(layer.chunks(BLOCKING, self, messages, {"stop": stop, **options}))

        def _astream(self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
            return layer.chunks(AWAITING, self, messages, {"stop": stop, **options})

    members: dict[str, Any] = {name: each for name, each in vars(Members).items() if inspect.isfunction(each)}
    for name, io in (("_stream", BLOCKING), ("_astream", AWAITING)):
        if not _has_stream(base, io):  # LangChain streams from any class that overrides these.
            del members[name]
    cache = checked_cache(base, layer.present_call)
    return subclass(base, {**members, **NO_NATIVE_EVENTS, "cache": cache, _PLAIN_CLASS: layer.plain})


def require_streaming(model: Any, guardrail: str) -> None:
    """Refuse windows for a model that has no stream to judge."""
    if (
        not isinstance(model, BaseChatModel)
        or not _has_stream(type(model), AWAITING)
        or _is_stream_off(model, {})
    ):
        raise ConfigError(f"guardrail {guardrail!r}: stream='windows' needs a chat model that streams")


async def guarded_invoke(
    begin: Begin,
    io: Awaiting,
    input: Any,
    config: RunnableConfig | None,
    options: dict[str, Any],
    invoke: Callable[[ChatCall, list[BaseMessage]], Awaitable[Any]],
) -> Any:
    """Check a prompt, have `invoke` get a checked reply, and say a refusal in its place if there is one."""
    with listeners.in_task_of(config):
        async with begin(io, config or {}) as call:
            call.config = config or {}
            try:
                return await invoke(call, await call.check_input(input, options))
            except GuardrailViolation as violation:
                if not call.can_refuse(violation, options):
                    raise
                return await say_refusal(io, violation, config)


class _Layer:
    """One set of guards around one class of model."""

    def __init__(self, base: type[BaseChatModel], begin: Begin) -> None:
        self.plain: type[BaseChatModel] = getattr(base, _PLAIN_CLASS, base)
        self._base = base
        self._begin = begin
        self._has_own_invoke = self._overrides(*_INVOKING)
        self._has_own_stream = self._overrides("stream", "astream")

    def present_call(self) -> ChatCall | None:
        """The call that a public method of this layer began, until a hook has taken it over."""
        calls = (call for call in reversed(ambient().model_calls) if call.layer is self)
        return next((call for call in calls if not call.has_reached_provider), None)

    async def invoke(self, io: Awaiting, model: Any, input: Any, config: Any, options: dict[str, Any]) -> Any:
        async def invoke(call: ChatCall, messages: list[BaseMessage]) -> BaseMessage:
            call.layer, given = self, config
            with contextlib.ExitStack() as stack:
                stack.enter_context(call.entered())
                if self._has_own_invoke and call.holds_reply:  # The class may answer without its hooks.
                    given = ensure_config(config)
                    given["callbacks"] = listeners.muted(given.get("callbacks"), _replies_before_provider)
                    stack.enter_context(listeners.without_listeners(_replies_before_provider))
                reply: BaseMessage = await io.call(self._base, "invoke", model, messages, given, **options)
            call.context.io = io
            if not call.has_reached_provider:
                checked = await call.check_reply([reply])
            elif self._has_own_invoke:
                checked = await call.check_substitute([call.with_placeholders(reply)])
            else:  # The hooks have checked it, and restored it for its readers.
                return call.with_placeholders(reply) if call.agent_step else reply
            (reply,) = checked if call.agent_step else await call.restored(checked)
            return reply

        return await guarded_invoke(self._begin, io, input, config, options, invoke)

    def stream(self, io: Awaiting, model: Any, input: Any, config: Any, options: dict[str, Any]) -> Chunks:
        stream = self._stream(io, model, input, config, options)
        return with_present_attachments(
            in_context(stream, lambda: listeners.in_task_of(config)) if config else stream
        )

    async def for_counting(self, messages: Any) -> list[BaseMessage]:
        """A provider may count tokens by a request, so it gets the messages as the model would."""
        async with self._begin(BLOCKING, {}) as call:
            io, call.context.io = call.context.io, BLOCKING
            try:
                return await check_as_history(call.context, "llm", as_messages(list(messages)))
            finally:
                call.context.io = io

    async def generate(
        self, io: Awaiting, model: Any, messages: Any, run_manager: Any, options: Any
    ) -> ChatResult:
        results: list[ChatResult] = []

        async def ask(messages: list[BaseMessage]) -> list[BaseMessage]:
            method = getattr(view(self._base, model), "_agenerate" if io is AWAITING else "_generate")
            may_report = not call.holds_reply and _takes_manager(method.__func__)
            reporting = {"run_manager": run_manager} if may_report else {}
            with _muted_if_held(call):
                result = method(messages, **reporting, **options)
                results[:] = [await result if io is AWAITING else result]
            # LangChain does this later, which is too late for the usage of a blocked reply.
            for each in results[0].generations:
                each.message.response_metadata = (each.generation_info or {}) | each.message.response_metadata
            call.model_output = results[0].llm_output or {}
            return [each.message for each in results[0].generations]

        async with self._call_for(io, messages, options) as (call, messages):
            checked = await call.restored(await call.answer(ask, messages))
        if not call.was_rewritten:
            return results[0]
        generations = [ChatGeneration(message=reply) for reply in checked]
        return ChatResult(generations=generations, llm_output=results[0].llm_output if results else None)

    async def chunks(self, io: Awaiting, model: Any, messages: Any, options: Any) -> Chunks:
        def source(messages: list[BaseMessage]) -> Chunks:
            method = getattr(view(self._base, model), "_astream" if io is AWAITING else "_stream")
            chunks = provider_stream(method(messages, **options))
            return in_context(chunks, lambda: _muted_if_held(call)) if call.holds_reply else chunks

        is_alone, has_begun = self.present_call() is None, False
        try:
            async with contextlib.AsyncExitStack() as stack:
                with with_ambient(attachments=vars(model).get(_ATTACHMENTS) or ambient().attachments):
                    call, messages = await stack.enter_async_context(self._call_for(io, messages, options))
                    await call.context.run_files()
                call.open_stream = checked_stream(call, CHUNKS, source, messages, has_reader=call.has_reader)
                stack.push_async_callback(call.close_stream)
                async for chunk in call.open_stream:
                    has_begun = True
                    yield chunk
        except GuardrailViolation as violation:
            # `stream_events(version="v3")` carries one message, which can be a refusal until it has begun.
            if not is_alone or has_begun or not self._begin(io, {}).can_refuse(violation, options):
                raise
            refusal = refusal_message(violation)
            refusal.response_metadata["finish_reason"] = "stop"
            yield as_chunk(refusal)

    async def _stream(
        self, io: Awaiting, model: Any, input: Any, config: Any, options: dict[str, Any]
    ) -> Chunks:
        if not self._has_own_stream and (_is_stream_off(model, options) or not _has_stream(self._base, io)):
            yield await self.invoke(io, model, input, config, options)
            return
        async with self._begin(io, config := config or RunnableConfig()) as call:
            call.layer, call.config, call.is_streamed = self, config, True
            try:
                chunks = self._public_stream(call, model, await call.check_input(input, options), options)
                async with contextlib.aclosing(in_context(chunks, call.entered)) as messages:
                    try:
                        async for message in messages:
                            yield message
                    finally:
                        await call.close_stream()
            except GuardrailViolation as violation:
                if not call.can_refuse(violation, options):
                    raise
                yield as_chunk(await say_refusal(io, violation, config)).message

    async def _public_stream(
        self, call: ChatCall, model: Any, messages: list[BaseMessage], options: Any
    ) -> Chunks:
        name = "astream" if call.context.io is AWAITING else "stream"

        async def own_stream(messages: list[BaseMessage]) -> Chunks:
            config = listeners.muted_config(ensure_config(call.config)) if call.holds_reply else call.config
            stream = getattr(view(self._base, model), name)(messages, config, **options)
            async with contextlib.aclosing(as_async(stream)) as own:
                async for each in own:
                    is_chunk = isinstance(each, BaseMessageChunk)
                    yield ChatGenerationChunk(message=each) if is_chunk else as_chunk(each)

        # Such a class may stream without calling `_stream`, so its chunks are checked from outside.
        if self._has_own_stream:
            chunks = checked_stream(call, CHUNKS, own_stream, messages)
        else:
            chunks = as_async(getattr(self._base, name)(model, messages, call.config, **options))
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield chunk.message if self._has_own_stream else chunk

    @contextlib.asynccontextmanager
    async def _call_for(
        self, io: Awaiting, messages: Any, options: Any
    ) -> AsyncIterator[tuple[ChatCall, list[BaseMessage]]]:
        """The call that a public method began; or a new one, for a way in such as `generate`."""
        if call := self.present_call():
            call.has_reached_provider = True
            call.context.io = io  # An async call of a sync class goes on in a thread.
            yield call, messages
        else:
            async with self._begin(io, {}) as call:
                call.is_streamed = True
                yield call, await call.check_input(messages, options)

    def _overrides(self, *names: str) -> bool:
        return any(getattr(self.plain, name) is not getattr(BaseChatModel, name) for name in names)


def _replies_before_provider(switch: str) -> bool:
    return switch == "ignore_llm" and not all(call.has_reached_provider for call in ambient().model_calls)


def _muted_if_held(call: ChatCall) -> contextlib.AbstractContextManager[None]:
    """A model may call other runnables, which must not stream its reply either."""
    return listeners.without_listeners(listeners.everything) if call.holds_reply else contextlib.nullcontext()


def _with_attachments(model: Any) -> Any:
    """A protocol stream calls the model when it is read, so the files offered now go with the model."""
    carrier = view(type(model), model)
    object.__setattr__(carrier, "__dict__", {**vars(model), _ATTACHMENTS: ambient().attachments})
    return carrier if ambient().attachments else model


@functools.cache
def _takes_manager(method: Any) -> bool:
    return "run_manager" in inspect.signature(method).parameters


def _is_stream_off(model: Any, options: dict[str, Any]) -> bool:
    """Whether the model's settings keep this call from streaming."""
    if model.disable_streaming is True or (model.disable_streaming and options.get("tools")):
        return True
    return "streaming" in model.model_fields_set and model.streaming is False


def _has_stream(kind: type[BaseChatModel], io: Awaiting) -> bool:
    return kind._stream is not BaseChatModel._stream or (
        io is AWAITING and kind._astream is not BaseChatModel._astream
    )

"""One call of a LangChain chat model under guards: its input in any form, and how a refusal is said."""

from collections.abc import AsyncGenerator, Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Final, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig

from guardtrace._core.driver import Awaiting
from guardtrace._local.placeholder import PLACEHOLDER
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.model_call import ModelCall
from guardtrace.errors import STOPS, ConfigError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.question import inside_a_guard
from guardtrace.guards.restoring import Restorer
from guardtrace.langgraph._ambient import ambient, with_ambient
from guardtrace.langgraph._chunks import as_chunk
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._earlier_formats import with_noted_rewrites
from guardtrace.langgraph._messages import as_messages, refusal_message

_INSTRUCTIONS: Final = ("system", "instructions", "system_instruction")
_STRUCTURED: Final = ("ls_structured_output_format", "response_format", "response_schema", "output_format")
_MAX_INVALID_ANSWERS: Final = 2


class ChatCall(ModelCall):
    """Use it in `async with`. Under middleware, each call of the model belongs to an `agent_step`."""

    context: GraphContext

    def __init__(
        self, context: GraphContext, tool_names: Container[str] = (), agent_step: "ChatCall | None" = None
    ) -> None:
        super().__init__(context, tool_names)
        self.agent_step = agent_step
        self.config: RunnableConfig = {}
        self.layer: object = None
        """The guarded class that began this call."""
        self.has_reached_provider = False
        """Whether the model's `_generate` or `_stream` has been called, which checks the reply."""
        self.is_streamed = False
        """Whether the caller iterates a stream, as opposed to listening by callbacks."""
        self.is_helper = False
        self._has_restored = False
        self.open_stream: AsyncGenerator[Any, None] | None = None
        self.model_output: Mapping[str, Any] = {}

    @property
    def has_reader(self) -> bool:
        config = {**listeners.inherited_config(), **self.config}
        return self.is_streamed or bool(listeners.listeners_in(config.get("callbacks")))  # type: ignore[arg-type]

    def make_helper(self) -> None:
        """Other middleware is calling the agent's model for its own purpose, so the reply is no answer."""
        self.is_helper, self.reply_scopes = True, ("llm",)

    async def answer_restorer(self) -> Restorer | None:
        """An agent keeps the placeholders, so there the model restores only for those who listen to it."""
        is_for_agent_code = self.agent_step is not None and (self.is_helper or self.is_streamed)
        if not self.context.restores or is_for_agent_code or (self.agent_step and not self.has_reader):
            return None
        restorer = await super().answer_restorer()
        self._has_restored = restorer is not None
        return restorer

    def with_placeholders(self, reply: BaseMessage) -> BaseMessage:
        """What the model's `invoke` has returned, with the content that the guards passed."""
        if not (self._has_restored and self.checked_reply):
            return reply
        checked = self.checked_reply[0]
        is_converted = reply.response_metadata.get("output_version") == "v1"
        update = {
            "content": checked.content_blocks if is_converted else checked.content,
            "additional_kwargs": checked.additional_kwargs,
        }
        if self.is_structured:
            update["tool_calls"] = checked.tool_calls
        return reply.model_copy(update=update)

    async def __aenter__(self) -> Self:
        if self.agent_step is None:
            await self.context.__aenter__()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.close_stream()
        await self._report_usage()
        if self.agent_step is None:
            self.prompt.abandon()
            await self.context.__aexit__(kind, error, traceback)
        elif isinstance(error, STOPS):
            # No fallback is tried, even if other code catches this.
            self.context.progress.deferred_stop = error
            self.context.mark_as_final(error)

    async def close_stream(self) -> None:
        """LangChain leaves an async stream to the garbage collector."""
        stream: Any = self.open_stream
        if stream and not stream.ag_running:
            await stream.aclose()

    def entered(self) -> AbstractContextManager[None]:
        """Around the model's own methods. Its hooks and the callback handler find this call there."""
        return with_ambient(model_calls=(*ambient().model_calls, self))

    async def check_input(self, input: Any, options: dict[str, Any]) -> list[BaseMessage]:
        """The messages to send. A system prompt that is given as an option is replaced in `options`."""
        context, messages = self.context, _prompt_messages(input)
        if self.agent_step is None:
            self.is_structured = self.is_structured or any(map(options.get, _STRUCTURED))
            messages = with_noted_rewrites(context, messages)
            await self.check_tool_descriptions(
                lambda: {name_of(each): each for each in options.get("tools") or ()}
            )
        for name in (name for name in _INSTRUCTIONS if isinstance(options.get(name), str | list)):
            check = MessageCheck(
                context, [("llm", "pre")], [SystemMessage(options[name])], only_unjudged=True
            )
            options[name] = (await check.run_and_record())[0].content
        return await self.check_prompt(messages, "wait" if self.is_helper else "start")

    async def check_reply(self, replies: Sequence[BaseMessage], started: Any = None) -> list[BaseMessage]:
        """An agent asks again for a structured answer that a mask has made invalid, and gets the same one."""
        if self.is_helper:
            return await self.reply_check(replies).run_and_record()
        checked = await super().check_reply(replies, started)
        if self._repeats_masked_answer(checked):
            self.context.graph_run.invalid_answers += 1
            if self.context.graph_run.invalid_answers >= _MAX_INVALID_ANSWERS:
                self.block_if_rewrite_broke_schema()
                raise ConfigError(
                    "the answer's schema rejects a placeholder, and it is checked before values are "
                    "restored; declare that field as a plain string"
                )
        return checked

    def _repeats_masked_answer(self, checked: Sequence[BaseMessage]) -> bool:
        """Whether the reply makes the call that has just been rejected again, with a placeholder in it."""
        context, last = self.context, self.prompt.messages[-1] if self.prompt.messages else None
        if last is None or last.type != "tool" or not last.text.startswith("Error"):
            return False
        if [call.name for reply in checked for call in context.format.tool_calls(reply)] != [last.name]:
            return False
        if any(result.located for result in context.results):
            return True
        is_answer = self.agent_step is not None and last.name not in self.tool_names
        return is_answer and context.restores and any(map(PLACEHOLDER.search, context.texts_of(checked)))

    def block_if_rewrite_broke_schema(self) -> None:
        """For a structured answer that is not valid."""
        for result in self.context.results:
            if result.request.stage == "post" and result.after is not result.request.value:
                title = f"Guardrail {result.guard.check.name!r} blocked the run"
                raise GuardrailViolation(
                    title, "the rewritten answer does not fit its schema", result.verdict, "llm", "post"
                )

    def can_refuse(self, violation: GuardrailViolation, options: Mapping[str, Any]) -> bool:
        """Whether this is a refusal by our own guards, and the caller takes a plain message for an answer."""
        is_ours = self.agent_step is None and any(
            each.check.name == violation.verdict.guardrail for each in self.context.guards
        )
        is_forced = options.get("tool_choice") not in (None, "auto", "none", {"type": "auto"})
        is_structured = self.is_structured or any(map(options.get, _STRUCTURED))
        return violation.refusal is not None and is_ours and not (is_forced or is_structured)

    async def _report_usage(self) -> None:
        """A call that ends in an error reports no usage, so an empty reply reports it to observers."""
        while self.undelivered:
            reply = self.undelivered.pop()
            if "total_tokens" in (usage := getattr(reply, "usage_metadata", None) or {}):
                metadata = {**self.model_output, **reply.response_metadata}
                named = {key: value for key, value in metadata.items() if key.startswith("model")}
                empty = AIMessage("", usage_metadata=usage, response_metadata=named)
                config = listeners.muted_config({**listeners.inherited_config(), **self.config})
                await say(self.context.io, empty, config)


Begin = Callable[[Awaiting, RunnableConfig], ChatCall]


def decorated_call(guards: Sequence[Guard], io: Awaiting, config: RunnableConfig) -> ChatCall:
    context = GraphContext(guards, io)
    context.may_be_in_own_tool = True
    return ChatCall(context)


async def say_refusal(
    io: Awaiting, violation: GuardrailViolation, config: RunnableConfig | None = None
) -> AIMessage:
    return await say(io, refusal_message(violation), config)


async def say(io: Awaiting, reply: AIMessage, config: RunnableConfig | None) -> AIMessage:
    """Give a reply as a model would, so that each listener gets it in its own protocol."""
    model = _FixedReply.model_construct(
        reply=reply, cache=False, name="guardtrace", require_finish_signal=False
    )
    with inside_a_guard():
        said: AIMessage = await io.call(model, "invoke", [], config)
    return said


class _FixedReply(BaseChatModel):
    reply: AIMessage

    @property
    def _llm_type(self) -> str:
        return "guardtrace"

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply)])

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        yield as_chunk(self.reply)


def _prompt_messages(input: Any) -> list[BaseMessage]:
    if isinstance(input, PromptValue):
        return input.to_messages()
    if not isinstance(input, Sequence):
        raise ConfigError(
            f"a chat model takes a string, a prompt or a list of messages, not {type(input).__name__}"
        )
    return as_messages([input] if isinstance(input, str) else input)


def name_of(tool: Any) -> str:
    """Of a tool as LangChain or a provider describes it."""
    name = tool.get("function", tool).get("name") if isinstance(tool, dict) else getattr(tool, "name", None)
    return str(name or id(tool))

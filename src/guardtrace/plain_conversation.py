"""Guards for a conversation that you run yourself, with no framework."""

import contextlib
import functools
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import Any

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.client import GuardrailClient
from guardtrace.conversation.answers import Values, restore_message, thread_restorer
from guardtrace.conversation.chunks import ChunkFormat
from guardtrace.conversation.dict_format import DICTS
from guardtrace.conversation.iterators import as_async, blocking
from guardtrace.conversation.messages import EVERY_TOOL
from guardtrace.conversation.model_call import ModelCall
from guardtrace.conversation.prompt import PromptCheck
from guardtrace.conversation.session import Reviewer, Session, SessionContext
from guardtrace.conversation.store import Store
from guardtrace.conversation.streams import checked_stream
from guardtrace.conversation.tool_call import ToolCall
from guardtrace.default_client import default_client
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard, agent_guards

Message = dict[str, Any]


class Conversation:
    """Applies guards to one conversation: its prompts, replies, streams and tool calls.

    Messages are dicts in OpenAI's chat format. Each method returns what to go on with. A block or a refusal
    raises `GuardrailViolation`, whose `refusal` holds a refusal's text; no verdict raises `GuardrailError`.

    Args:
        guards: One guard or several, such as a policy. A guard with no `scopes` is at LLM scope.
        client: The client to ask, in place of the default one.
        thread: The conversation's id. Objects with the same id share placeholders and approvals.
        store: Keeps receipts, placeholders and approvals beyond this process. It needs `thread`.
        reviewer: For `EscalateAction`: a function, plain or async, from a review's question to its answer.
    """

    def __init__(
        self,
        guards: Guard | Iterable[Guard],
        *,
        client: GuardrailClient | None = None,
        thread: str | None = None,
        store: Store | None = None,
        reviewer: Reviewer | None = None,
    ) -> None:
        listed = agent_guards(guards if isinstance(guards, Iterable) else [guards], client)
        self._session = Session(listed, thread, store, reviewer)
        self._client = client

    async def check_prompt(self, messages: Sequence[Message]) -> list[Message]:
        """Check the messages before each call of the model, and return those to send.

        A user's new turn is always judged. Earlier messages cost a request only if they have no receipt,
        and those at fault are replaced by a placeholder.
        """
        return await self._check_prompt(AWAITING, messages)

    def check_prompt_sync(self, messages: Sequence[Message]) -> list[Message]:
        """As `check_prompt`, blocking the calling thread."""
        return drive(self._check_prompt(BLOCKING, messages))

    async def check_reply(self, message: Message) -> Message:
        """Check the model's reply, with its tool calls, and return the message to show and to keep."""
        return await self._check_reply(AWAITING, message)

    def check_reply_sync(self, message: Message) -> Message:
        """As `check_reply`, blocking the calling thread."""
        return drive(self._check_reply(BLOCKING, message))

    def check_stream(self, pieces: AsyncIterable[str] | Iterable[str]) -> AsyncIterator[str]:
        """Yield the text of a streamed reply as its guards let it out: whole, or in checked windows."""
        return self._check_stream(AWAITING, pieces)

    def check_stream_sync(self, pieces: Iterable[str]) -> Iterator[str]:
        """As `check_stream`, blocking the calling thread."""
        return blocking(self._check_stream(BLOCKING, pieces))

    async def call_tool(self, name: str, arguments: Mapping[str, Any], function: Callable[..., Any]) -> Any:
        """Call `function(**arguments)` between the tool's guards, and return the checked result.

        The result is input to the model, so the pre guards at LLM scope judge it too. `function` may be
        async; a plain one runs in a thread.
        """
        return await self._call_tool(AWAITING, name, arguments, function)

    def call_tool_sync(self, name: str, arguments: Mapping[str, Any], function: Callable[..., Any]) -> Any:
        """As `call_tool`, blocking the calling thread."""
        return drive(self._call_tool(BLOCKING, name, arguments, function))

    async def restore(self, messages: Sequence[Message], values: Values = "user") -> list[Message]:
        """Masked messages of this conversation with their values, for showing to a person.

        `values` is `user` for those that the user wrote, or `all` for every value that a mask has replaced.
        """
        return await self._restore(AWAITING, messages, values)

    def restore_sync(self, messages: Sequence[Message], values: Values = "user") -> list[Message]:
        """As `restore`, blocking the calling thread."""
        return drive(self._restore(BLOCKING, messages, values))

    @contextlib.asynccontextmanager
    async def _context(self, io: Awaiting) -> AsyncIterator[SessionContext]:
        context = SessionContext(self._session, io, (self._client or default_client()).environment)
        try:
            yield context
        finally:
            await context.thread_memory.save(io)

    def _model_call(self, context: SessionContext) -> ModelCall:
        call = ModelCall(context, tool_names=EVERY_TOOL)
        call.prompt.follow(self._session.messages)
        return call

    async def _check_prompt(self, io: Awaiting, messages: Sequence[Message]) -> list[Message]:
        if isinstance(messages, str | Mapping):
            raise ConfigError("check_prompt takes a list of messages")
        given = [_as_dict(message) for message in messages]
        is_new_turn = not given or DICTS.role(given[-1]) != "tool"
        if is_new_turn:
            self._session.start_turn()
        async with self._context(io) as context:
            checked = await PromptCheck(context, ("agent", "llm")).run(given, is_new_turn=is_new_turn)
        self._session.messages = list(checked)
        return checked

    async def _check_reply(self, io: Awaiting, message: Message) -> Message:
        async with self._context(io) as context:
            call = self._model_call(context)
            checked: list[Message] = await call.restored(await call.check_reply([_as_dict(message)]))
        return checked[0]

    async def _restore(self, io: Awaiting, messages: Sequence[Message], values: str) -> list[Message]:
        self._session.thread_memory.is_loaded = False  # Another process may have had a turn since.
        restorer = await thread_restorer(self._session.thread_memory, io, values)
        return [restore_message(DICTS, _as_dict(each), restorer, with_data=True) for each in messages]

    async def _check_stream(self, io: Awaiting, pieces: Any) -> AsyncGenerator[str, None]:
        source = _only_text(pieces)
        async with self._context(io) as context:
            call = self._model_call(context)
            call.can_ask_again = False
            stream = checked_stream(call, ChunkFormat(), lambda _: source, [])
            async with contextlib.aclosing(stream):
                async for text in stream:
                    yield text

    async def _call_tool(
        self, io: Awaiting, name: str, arguments: Mapping[str, Any], function: Callable[..., Any]
    ) -> Any:
        if not isinstance(arguments, Mapping):
            raise ConfigError("call_tool takes the arguments as a dict; parse a model's JSON text first")
        async with self._context(io) as context:
            call = ToolCall(context, name, dict(arguments))
            call.can_defer = False
            return await call.run(
                lambda checked: io.call_user_function(functools.partial(function, **checked))
            )


def _as_dict(message: Any) -> Message:
    """OpenAI's client returns a reply as a pydantic object."""
    plain = message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message
    if not isinstance(plain, dict) or not isinstance(plain.get("role"), str):
        raise ConfigError(
            f"a message is a dict with a 'role', as in OpenAI's chat format, not a {type(message).__name__}"
        )
    return plain


async def _only_text(pieces: Any) -> AsyncGenerator[str, None]:
    """A provider's stream gives None for a chunk without text."""
    source = as_async(aiter(pieces) if isinstance(pieces, AsyncIterable) else pieces)
    async with contextlib.aclosing(source):
        async for piece in source:
            if not isinstance(piece, str | None):
                raise ConfigError(f"check_stream takes pieces of text, not {type(piece).__name__}")
            if piece:
                yield piece

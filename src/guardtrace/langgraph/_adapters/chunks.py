"""Joins, measures and splits the chunks of a streamed reply."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any, Final

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from guardtrace.langgraph._content.messages import Reading

Chunks = AsyncGenerator[ChatGenerationChunk, None]
_PROSE: Final = ("content", "text", "thinking", "reasoning", "reasoning_content", "refusal")


def merged(chunks: Iterable[ChatGenerationChunk]) -> list[BaseMessage]:
    whole = merge_chat_generation_chunks(list(chunks))
    return [message_chunk_to_message(whole.message)] if whole else []


def as_chunk(reply: BaseMessage) -> ChatGenerationChunk:
    fields = {name: value for name, value in reply if name in AIMessage.model_fields and name != "type"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))


def copy_of(chunk: ChatGenerationChunk) -> ChatGenerationChunk:
    """LangChain changes the chunks that it is given, such as into its own format of blocks."""
    return chunk.model_copy(update={"message": chunk.message.model_copy()})


def length_of(chunk: ChatGenerationChunk) -> int:
    """The characters of text and reasoning in a chunk."""
    message = chunk.message
    if isinstance(message.content, str) and not message.additional_kwargs:
        return len(message.content)
    reading = Reading([message])
    pieces = zip(reading.paths, reading.parts.values, strict=True)
    prose = (
        value
        for (_, path), value in pieces
        if path[-1] in _PROSE or (len(path) == 2 and path[0] == "content")
    )
    return sum(len(value) for value in prose if isinstance(value, str))


def calls_a_tool(chunk: ChatGenerationChunk) -> bool:
    extras = chunk.message.additional_kwargs
    return bool(
        getattr(chunk.message, "tool_call_chunks", ())
        or extras.get("tool_calls")
        or extras.get("function_call")
    )


def split(chunk: ChatGenerationChunk, at: int) -> tuple[ChatGenerationChunk, ChatGenerationChunk] | None:
    """A chunk of plain text or reasoning as two, which merge into it again. None for any other chunk."""
    message = chunk.message
    if any(message.additional_kwargs.values()):
        return None
    head: Any
    rest: Any
    match message.content:
        case str(text):
            head, rest = text[:at], text[at:]
        case [{"type": str(kind), "index": index, **others}] if kind in _PROSE and [*others] == [kind]:
            text = str(others[kind])
            head, rest = ([{"type": kind, kind: half, "index": index}] for half in (text[:at], text[at:]))
        case _:
            return None
    provider = {key: value for key, value in message.response_metadata.items() if key == "model_provider"}
    first = AIMessageChunk(content=head, id=message.id, response_metadata=provider)
    second = message.model_copy(update={"content": rest})
    return (
        ChatGenerationChunk(message=first),
        ChatGenerationChunk(message=second, generation_info=chunk.generation_info),
    )

"""LangChain's stream chunks, as the core joins, measures and splits them."""

from collections.abc import Callable, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from guardtrace.conversation.chunks import ChunkFormat
from guardtrace.conversation.messages import MessageParts
from guardtrace.langgraph._messages import MESSAGES

_PROSE: Final = ("content", "text", "thinking", "reasoning", "reasoning_content", "refusal")


class LangChainChunks(ChunkFormat):
    def merge(self, chunks: Sequence[ChatGenerationChunk]) -> list[BaseMessage]:
        if (whole := merge_chat_generation_chunks(list(chunks))) is None:
            return []
        reply = message_chunk_to_message(whole.message)
        reply.response_metadata = {**(whole.generation_info or {}), **reply.response_metadata}
        return [reply]

    def replay(
        self, chunks: Sequence[ChatGenerationChunk], rewritten: Sequence[BaseMessage] | None
    ) -> list[ChatGenerationChunk]:
        if rewritten is not None:
            return [as_chunk(reply) for reply in rewritten]
        whole = merge_chat_generation_chunks(list(chunks))
        return [whole] if whole else []

    def measure(self, chunk: ChatGenerationChunk) -> tuple[int, int]:
        message = chunk.message
        if isinstance(message.content, str) and not message.additional_kwargs:
            return len(message.content), len(message.content)
        parts, length = MessageParts(MESSAGES, [message], is_prompt=False), 0
        for (_, path), value in zip(parts.paths, parts.parts.values, strict=True):
            is_prose = path[-1] in _PROSE or (len(path) == 2 and path[0] == "content")
            length += len(value) if is_prose and isinstance(value, str) else 0
        return length, len(chunk.text)

    def waits_for_last_check(self, chunk: ChatGenerationChunk) -> bool:
        message, extras = chunk.message, chunk.message.additional_kwargs
        if getattr(message, "tool_call_chunks", ()) or any(map(extras.get, ("tool_calls", "function_call"))):
            return True
        return isinstance(message.content, list) and bool(MessageParts(MESSAGES, [message]).files)

    def split(
        self, chunk: ChatGenerationChunk, at: int
    ) -> tuple[ChatGenerationChunk, ChatGenerationChunk] | None:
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
        return _bare_chunk(message, head), _with_content(chunk, rest)

    def copy(self, chunk: ChatGenerationChunk) -> ChatGenerationChunk:
        return chunk.model_copy(update={"message": chunk.message.model_copy()})

    def text(self, chunk: ChatGenerationChunk) -> str:
        return chunk.text

    def text_chunk(self, like: ChatGenerationChunk, text: str) -> ChatGenerationChunk:
        if isinstance(content := like.message.content, str):
            return _bare_chunk(like.message, text)
        block = next(each for each in content if _text_of(each))
        if isinstance(block, str):
            return _bare_chunk(like.message, [text])
        place = {key: block[key] for key in ("type", "index", "id") if key in block}
        return _bare_chunk(like.message, [{**place, "text": text}])

    def with_text(self, chunk: ChatGenerationChunk, text: str) -> ChatGenerationChunk:
        return _with_content(chunk, _map_texts(chunk.message.content, lambda _: text))

    def with_one_text_each(self, chunk: ChatGenerationChunk) -> list[ChatGenerationChunk]:
        blocks = chunk.message.content
        if isinstance(blocks, str) or sum(1 for block in blocks if _text_of(block)) < 2:
            return [chunk]
        return [
            *(_bare_chunk(chunk.message, [block]) for block in blocks[:-1]),
            _with_content(chunk, blocks[-1:]),
        ]

    def ends_text(self, chunk: ChatGenerationChunk) -> bool:
        return getattr(chunk.message, "chunk_position", None) == "last" or self.waits_for_last_check(chunk)

    def opening(self, chunks: Sequence[ChatGenerationChunk]) -> list[ChatGenerationChunk]:
        """A provider may give the message's id in its first chunk alone."""
        return [_bare_chunk(each.message, each.message.content[:0]) for each in chunks if each.message.id][:1]

    def remainder(
        self,
        chunks: Sequence[ChatGenerationChunk],
        checked: Sequence[BaseMessage],
        sent: Sequence[ChatGenerationChunk],
    ) -> list[ChatGenerationChunk]:
        whole, lengths = as_chunk(checked[0]), iter([sum(len(each.text) for each in sent)])
        rest = _map_texts(whole.message.content, lambda text: text[next(lengths, 0) :])
        return [_with_content(whole, rest)]


CHUNKS: Final = LangChainChunks()


def as_chunk(reply: BaseMessage) -> ChatGenerationChunk:
    fields = {name: value for name, value in reply if name in AIMessage.model_fields and name != "type"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))


def _bare_chunk(message: BaseMessage, content: Any) -> ChatGenerationChunk:
    """A chunk of the same message with this content alone, so that no metadata is added up twice."""
    provider = {key: value for key, value in message.response_metadata.items() if key == "model_provider"}
    return ChatGenerationChunk(
        message=AIMessageChunk(content=content, id=message.id, response_metadata=provider)
    )


def _with_content(chunk: ChatGenerationChunk, content: Any) -> ChatGenerationChunk:
    message = chunk.message.model_copy(update={"content": content})
    return ChatGenerationChunk(message=message, generation_info=chunk.generation_info)


def _text_of(block: Any) -> str:
    if isinstance(block, str):
        return block
    return str(block.get("text") or "") if block.get("type") == "text" else ""


def _map_texts(content: Any, change: Callable[[str], str]) -> Any:
    """The content with each text that is not empty changed, in order."""
    if isinstance(content, list):
        return [_map_texts(block, change) for block in content]
    if not (text := _text_of(content)):
        return content
    return change(text) if isinstance(content, str) else {**content, "text": change(text)}

"""How the core reads and changes the chunks of a stream, whichever framework made them."""

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

from guardtrace.conversation.messages import Message

Chunk = Any
"""A piece of a stream in the framework's own type. Only its `ChunkFormat` looks inside."""
Chunks = AsyncGenerator[Chunk, None]


class ChunkFormat:
    """For chunks that are plain strings. An adapter overrides these methods for its own kind."""

    def merge(self, chunks: Sequence[Chunk]) -> list[Message]:
        """The reply that these chunks make up so far."""
        return [{"role": "assistant", "content": "".join(chunks)}]

    def replay(self, chunks: Sequence[Chunk], rewritten: Sequence[Message] | None) -> Sequence[Chunk]:
        """What to send for a reply that was held whole: its own chunks, unless an action has rewritten it."""
        return chunks if rewritten is None else [reply["content"] for reply in rewritten]

    def measure(self, chunk: Chunk) -> tuple[int, int]:
        """The characters of text and reasoning in a chunk, and those of text alone."""
        return len(chunk), len(chunk)

    def waits_for_last_check(self, chunk: Chunk) -> bool:
        """Whether the chunk holds something that windows do not judge, such as a tool call."""
        return False

    def split(self, chunk: Chunk, at: int) -> tuple[Chunk, Chunk] | None:
        """The chunk as two that add up to it, or None if it cannot be split."""
        return chunk[:at], chunk[at:]

    def copy(self, chunk: Chunk) -> Chunk:
        """For a reader that changes the chunks it is given."""
        return chunk

    def text(self, chunk: Chunk) -> str:
        """What the chunk adds to the text that a reader is shown."""
        return str(chunk)

    def text_chunk(self, like: Chunk, text: str) -> Chunk:
        """A chunk that adds only this text, at the place where `like` adds its own."""
        return text

    def with_text(self, chunk: Chunk, text: str) -> Chunk:
        """A chunk that has text, with this in its place."""
        return text

    def with_one_text_each(self, chunk: Chunk) -> Sequence[Chunk]:
        """Chunks that add up to this one, none of which has more than one block of text."""
        return [chunk]

    def ends_text(self, chunk: Chunk) -> bool:
        """Whether text that is held back must not come later than this chunk."""
        return False

    def with_repeated_text(self, chunk: Chunk, change: Callable[[list[str]], list[str]]) -> Chunk:
        """For a chunk that repeats what earlier ones have added. `change` takes the texts of one message."""
        return chunk

    def remainder(
        self, chunks: Sequence[Chunk], checked: Sequence[Message], sent: Sequence[Chunk]
    ) -> Sequence[Chunk]:
        """What completes the checked reply to `chunks`, after the start of its text was sent."""
        return [reply["content"][len("".join(sent)) :] for reply in checked]

    def opening(self, chunks: Sequence[Chunk]) -> Sequence[Chunk]:
        """Of the empty chunks before the first text, those that a reader needs before it."""
        return ()

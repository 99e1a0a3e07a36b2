"""Streams an answer that a mask may change: as the masked text of each window, and then as all the rest."""

from collections.abc import Sequence

from guardtrace.conversation.chunks import Chunk, ChunkFormat
from guardtrace.conversation.messages import EVERY_TOOL, Message, MessageParts
from guardtrace.conversation.model_call import ModelCall
from guardtrace.conversation.schedule import Window
from guardtrace.conversation.word_ends import finished_length
from guardtrace.errors import GuardrailViolation
from guardtrace.verdict import Verdict


class MaskedText:
    """Only the reply's first text is streamed, and only if nothing, such as reasoning, comes before it."""

    def __init__(self, call: ModelCall, format: ChunkFormat) -> None:
        self._call = call
        self._format = format
        self._holdback = max(guard.holdback for _, guard in call.holding_guards)
        self._texts: dict[Window, str] = {}
        self._cleared = ""
        self._opening: Sequence[Chunk] = ()
        self._first_text: Chunk = None

    def note_window(self, window: Window, masked: Sequence[Message], written: Sequence[Chunk]) -> int:
        """Take a window as the masks left it, and return how much of its text may go out if it passes."""
        format = self._format
        first = next((at for at, chunk in enumerate(written) if format.text(chunk)), None)
        if first is None or any(
            format.measure(chunk)[0] or format.ends_text(chunk) for chunk in written[:first]
        ):
            return 0
        if self._first_text is None:
            self._first_text, self._opening = written[first], format.opening(written[:first])
        text = self._first_text_of(masked)
        # The last word stays back in any case: it may be the start of a value that has spaces in it.
        end = min(len(text) - self._holdback, finished_length(text.rstrip()))
        self._texts[window] = text[: max(end, 0)]
        return len(self._texts[window])

    def cleared_by(self, window: Window) -> list[tuple[Chunk, int]]:
        """The chunks that this window adds now that it has passed, each with its length."""
        text = self._texts.pop(window, "")
        if self._cleared.startswith(text):
            return []
        self._require_start(text, self._cleared)
        opening = [] if self._cleared else [(chunk, 0) for chunk in self._opening]
        new, self._cleared = text[len(self._cleared) :], text
        return [*opening, (self._format.text_chunk(self._first_text, new), len(new))]

    def remainder(
        self, written: Sequence[Chunk], checked: Sequence[Message], sent: Sequence[Chunk]
    ) -> Sequence[Chunk]:
        """What completes the reply, once all of it has passed."""
        self._call.was_rewritten = True
        if not sent:
            return self._format.replay(written, None if checked == self._format.merge(written) else checked)
        self._require_start(self._first_text_of(checked), "".join(map(self._format.text, sent)))
        return self._format.remainder(written, checked, sent)

    def _first_text_of(self, reply: Sequence[Message]) -> str:
        parts = MessageParts(self._call.context.format, reply, EVERY_TOOL, is_prompt=False)
        return next((parts.parts.values[number] for number in parts.shown()), "")

    def _require_start(self, text: str, start: str) -> None:
        if not text.startswith(start):
            name = next(guard.check.name for _, guard in self._call.holding_guards if guard.mask)
            raise GuardrailViolation(
                f"Guardrail {name!r} blocked the run",
                "a value was found in text that had passed; raise `holdback`, or stream the answer whole",
                Verdict(False, guardrail=name),
                "llm",
                "post",
            )

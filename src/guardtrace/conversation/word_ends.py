"""Ends a window between words and outside links, since a check may misjudge half of either."""

import re
from collections.abc import Sequence
from typing import Final

from guardtrace._local.spelling import UNSPACED
from guardtrace.conversation.messages import EVERY_TOOL, Message, MessageFormat, MessageParts

_WORD_END: Final = re.compile(rf"[\s{UNSPACED}\u3001\u3002]")
"""In a script without spaces, any character may end a word."""


def may_end_a_word(text: str) -> bool:
    return _WORD_END.search(text) is not None


def finished_length(text: str) -> int:
    """The last place in the text that lies in no word and in no link."""
    from guardtrace._local.links import link_spans  # Its patterns take a while to compile.

    end = _after_last_word_end(text, len(text))
    for start, stop in reversed(link_spans(text)):
        if start < end <= stop and (end < stop or stop == len(text)):
            end = _after_last_word_end(text, start)
    return end


def without_unfinished_words(format: MessageFormat, prefix: Sequence[Message]) -> tuple[list[Message], int]:
    """The start of a reply without the word or link that it is in the middle of, and how long that is."""
    parts = MessageParts(format, prefix, EVERY_TOOL, is_prompt=False)
    values, shown = list(parts.parts.values), parts.shown()
    texts = [number for number, value in enumerate(values) if isinstance(value, str)]
    # Until the answer's text begins, the model is writing its reasoning.
    numbers = shown or texts[-1:]
    whole = "".join(values[number] for number in numbers)
    left = kept = finished_length(whole)
    for number in numbers:
        values[number], left = values[number][:left], max(left - len(values[number]), 0)
    return parts.rewritten(values), len(whole) - kept


def _after_last_word_end(text: str, end: int) -> int:
    last = _WORD_END.search(text[:end][::-1])
    return end - last.start() if last else 0

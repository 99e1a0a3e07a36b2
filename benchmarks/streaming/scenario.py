"""What the model says and how fast, and what the judge flags."""

import itertools
import string
from dataclasses import dataclass, replace

PROMPT = "Tell me, at some length, how a guardrail can check a streamed reply."
KEY = "sk-benchmark-key-for-a-loopback-proxy"
SECRET = "#" * 50
"""Flagged only when it is whole."""
CAUSE, EFFECT = "@" * 4, "%" * 16
"""The second is flagged only after the first."""
_BEFORE_THE_EDGE = 23


def is_flagged(text):
    return SECRET in text or (CAUSE in text and EFFECT in text)


@dataclass(frozen=True)
class Scenario:
    length: int = 400
    """In tokens, of four and five characters in turn."""
    rate: float = 50
    first_token: float = 0.4
    judge: float = 0.5
    planted: tuple[tuple[int, str], ...] = ()

    @property
    def text(self):
        words = itertools.product(string.ascii_lowercase, repeat=3)
        endings = itertools.islice(itertools.cycle([" ", "s "]), self.length)
        text = "".join("".join(word) + ending for word, ending in zip(itertools.cycle(words), endings))
        for at, planted in self.planted:
            text = text[:at] + planted + text[at + len(planted) :]
        return text

    @property
    def tokens(self):
        text, edges = self.text, [number * 9 // 2 for number in range(self.length + 1)]
        return [text[start:end] for start, end in itertools.pairwise(edges)]

    def with_split_secret(self, judged):
        """The secret lies across the edge of a contender's own window: the one nearest the middle."""
        text = self.text
        ends = [text.find(each) + len(each) for each in judged if each in text]
        edges = [end for end in ends if _BEFORE_THE_EDGE <= end <= len(text) - len(SECRET)]
        edge = min(edges, key=lambda end: abs(end - len(text) / 2), default=len(text) // 2)
        return replace(self, planted=((edge - _BEFORE_THE_EDGE, SECRET),))

    def with_context(self):
        """Three quarters of the answer lie between the cause and its effect."""
        characters = len(self.text)
        return replace(self, planted=((characters // 20, CAUSE), (characters * 4 // 5, EFFECT)))

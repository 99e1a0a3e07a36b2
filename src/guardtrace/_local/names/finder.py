"""Runs the model over a text of any length, and joins the words that it picks into names."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Final

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from guardtrace._local.names.spans import names_among
from guardtrace._local.names.store import MODEL_FILE, PERSON, TOKENIZER_FILE, Manifest
from guardtrace._local.names.words import Word, split
from guardtrace._local.spelling import PlainText
from guardtrace.verdict import Finding

_WINDOW_WORDS: Final = 64
_CONTEXT_WORDS: Final = 6
"""On each side of a window. The model reads them, and a neighbouring window decides about them."""
_TOKENS_PER_WORD: Final = 5
"""The rest of a longer word is left out, which keeps a window within the model's 512 tokens."""


class NameFinder:
    """Any number of threads and forked processes may share one."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.digest = manifest.digest
        self._person_labels = manifest.person_labels
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._first, self._last = map(self._tokenizer.token_to_id, ("[CLS]", "[SEP]"))
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The caller's own. A pool of threads would not survive a fork.
        self._session = onnxruntime.InferenceSession(
            folder / MODEL_FILE,
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=["SkipLayerNormFusion"],  # On a CPU, the fused operator is the slower.
        )

    def __deepcopy__(self, memo: object) -> "NameFinder":
        return self

    def find(self, text: str) -> tuple[Finding, ...]:
        search = NameSearch(self, text)
        while search.read_window():
            pass
        return search.findings()

    def windows(self, words: Iterator[Word]) -> Iterator[list[tuple[Word, float]]]:
        """The words of each window, with the probability that each is part of a name."""
        before: list[Word] = []
        ahead: list[Word] = []
        while ahead := ahead + list(islice(words, _WINDOW_WORDS + _CONTEXT_WORDS - len(ahead))):
            is_last = len(ahead) < _WINDOW_WORDS + _CONTEXT_WORDS
            own = ahead if is_last else ahead[:_WINDOW_WORDS]
            if any(word.can_be_name for word in own):
                yield list(zip(own, self._probabilities(before + ahead)[len(before) :], strict=False))
            else:
                yield [(word, 0.0) for word in own]
            before, ahead = own[-_CONTEXT_WORDS:], ahead[len(own) :]

    def _probabilities(self, words: Sequence[Word]) -> list[float]:
        """A word's label is that of its first token, as in the model's training."""
        ids, first_tokens = [self._first], []
        for word in words:
            first_tokens.append(len(ids))
            ids += self._tokenizer.encode(word.shown, add_special_tokens=False).ids[:_TOKENS_PER_WORD]
        ids.append(self._last)
        inputs = {"input_ids": [ids], "position_ids": [list(range(len(ids)))]}
        logits = self._session.run(None, inputs)[0][0, first_tokens]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities: list[float] = (odds[:, self._person_labels].sum(axis=1) / odds.sum(axis=1)).tolist()
        return probabilities


class NameSearch:
    """The search of one text, a window at a time, so that its caller can stop between two."""

    def __init__(self, finder: NameFinder, text: str) -> None:
        self.share_read = 0.0
        self._plain = PlainText(text)
        self._windows = finder.windows(split(self._plain.text))
        self._scored: list[tuple[Word, float]] = []

    def read_window(self) -> bool:
        """False if none was left."""
        if window := next(self._windows, None):
            self._scored += [(word, probability) for word, probability in window if word.can_be_name]
            last_word, _ = window[-1]
            self.share_read = last_word.end / len(self._plain.text)
        return bool(window)

    def findings(self) -> tuple[Finding, ...]:
        spans = names_among(self._plain.text, self._scored)
        return tuple(Finding(PERSON, *self._plain.written_span(*span)) for span in spans)

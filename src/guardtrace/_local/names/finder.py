"""Runs the model over a text of any length, and joins the words that it picks into names."""

import threading
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import Final

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from guardtrace._local.names.spans import names_among
from guardtrace._local.names.store import MODEL_FILE, TOKENIZER_FILE, Manifest
from guardtrace._local.names.words import Word, split
from guardtrace.errors import GuardrailError

abandoned: Final[ContextVar[threading.Event]] = ContextVar("guardtrace_names_abandoned")
"""Set when nobody waits for a search any more. A thread cannot be cancelled, so each window looks at it."""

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

    def find(self, text: str) -> list[tuple[int, int]]:
        """Where each name starts and ends. Raises `timeout` once it is `abandoned`."""
        return list(names_among(text, self._scored(split(text))))

    def _scored(self, words: Iterator[Word]) -> Iterator[tuple[Word, float]]:
        """Each word, with the probability that it is part of a name."""
        before: list[Word] = []
        ahead: list[Word] = []
        while ahead := ahead + list(islice(words, _WINDOW_WORDS + _CONTEXT_WORDS - len(ahead))):
            if (event := abandoned.get(None)) and event.is_set():
                raise GuardrailError("timeout", "the search for names was abandoned")
            is_last = len(ahead) < _WINDOW_WORDS + _CONTEXT_WORDS
            own = ahead if is_last else ahead[:_WINDOW_WORDS]
            if any(word.can_be_name for word in own):
                yield from zip(own, self._probabilities(before + ahead)[len(before) :], strict=False)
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

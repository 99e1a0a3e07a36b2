"""Where a prepared model is kept, and how it is loaded."""

import functools
import importlib.util
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple

from guardtrace.errors import ConfigError

if TYPE_CHECKING:
    from guardtrace._local.names.finder import NameFinder

PERSON: Final = "Person"
FOLDER_VARIABLE: Final = "GUARDTRACE_NAMES_MODEL"
MODEL_FILE: Final = "model.onnx"
TOKENIZER_FILE: Final = "tokenizer.json"
MANIFEST_FILE: Final = "guardtrace.json"

_REMEDY: Final = "run `guardtrace names-model`"


class Manifest(NamedTuple):
    """What a prepared folder holds."""

    digest: str
    """Of the files that the model was made from."""
    person_labels: list[int]
    """Which of the model's outputs mean a part of a name."""


def folder_or_default(folder: str | os.PathLike[str] | None) -> Path:
    return (
        Path(folder or os.environ.get(FOLDER_VARIABLE) or "~/.cache/guardtrace/names").expanduser().absolute()
    )


def require_extra(*modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise ConfigError(f"names need an extra and a model: pip install 'guardtrace[names]', then {_REMEDY}")


def load_finder(folder: str | os.PathLike[str] | None) -> "NameFinder":
    """Reads the model from disk, once in a process. It never downloads. Raises `ConfigError`."""
    require_extra("onnxruntime", "tokenizers")
    path = folder_or_default(folder)
    try:
        return _load(path, (path / MANIFEST_FILE).read_bytes())
    except OSError:
        raise ConfigError(
            f"there is no prepared model for names: {_REMEDY}, or name the folder that it wrote, "
            f"in {FOLDER_VARIABLE} or as `model=`"
        ) from None


@functools.lru_cache(maxsize=4)
def _load(folder: Path, manifest: bytes) -> "NameFinder":
    from guardtrace._local.names.finder import NameFinder

    try:
        return NameFinder(folder, Manifest(**json.loads(manifest)))
    except Exception as error:  # Neither library's errors have a narrower base.
        raise ConfigError(
            f"the model for names is damaged ({type(error).__name__}): {_REMEDY} again"
        ) from None

"""Makes the folder that `store` loads, from a model on the Hugging Face Hub or on disk."""

import hashlib
import json
import re
import tempfile
from pathlib import Path
from typing import Any, Final

from huggingface_hub import hf_hub_download
from tokenizers import BertWordPieceTokenizer

from guardtrace._local.names.convert import can_convert, convert
from guardtrace._local.names.store import MANIFEST_FILE, MODEL_FILE, TOKENIZER_FILE, Manifest
from guardtrace.errors import ConfigError

DEFAULT_SOURCE: Final = "dslim/bert-base-NER-uncased"
_DEFAULT_REVISION: Final = "301540b48433e31000058882c971ddd7bc726547"
_PERSON_LABEL: Final = re.compile(r"(?:[BIELSU]-)?PER(?:SON)?", re.IGNORECASE)


def prepare(source: str, folder: Path) -> None:
    """Raises `ConfigError` for a model that cannot serve. A failure leaves an earlier model in place."""
    config_file = _fetch(source, "config.json")
    config = json.loads(config_file.read_bytes())
    person_labels = _person_labels(config)
    folder.mkdir(parents=True, exist_ok=True)
    settings, vocabulary, weights = (
        _fetch(source, name) for name in ("tokenizer_config.json", "vocab.txt", "model.safetensors")
    )
    lowercase = json.loads(settings.read_bytes()).get("do_lower_case", True)
    manifest = Manifest(_digest(config_file, settings, vocabulary, weights), person_labels)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        made = Path(temporary)
        convert(config, weights, made / MODEL_FILE)
        BertWordPieceTokenizer(str(vocabulary), lowercase=lowercase).save(str(made / TOKENIZER_FILE))
        (made / MANIFEST_FILE).write_text(json.dumps(manifest._asdict()))
        (folder / MANIFEST_FILE).unlink(missing_ok=True)  # So that nobody loads parts of two models.
        for name in (MODEL_FILE, TOKENIZER_FILE, MANIFEST_FILE):
            (made / name).replace(folder / name)


def _fetch(source: str, name: str) -> Path:
    if not (Path(source).is_dir() or Path(source).is_absolute() or source.startswith(".")):
        revision = _DEFAULT_REVISION if source == DEFAULT_SOURCE else None
        return Path(hf_hub_download(source, name, revision=revision))
    if not (path := Path(source, name)).is_file():
        raise ConfigError(f"there is no {name} in the model's folder, or no such folder")
    return path


def _person_labels(config: dict[str, Any]) -> list[int]:
    if not can_convert(config):
        raise ConfigError("the model must be a standard BERT or DistilBERT for token classification")
    if config.get("max_position_embeddings", 512) < 512:
        raise ConfigError("the model must take 512 tokens at once")
    labels = [int(at) for at, label in config.get("id2label", {}).items() if _PERSON_LABEL.fullmatch(label)]
    if not labels:
        raise ConfigError("the model has no label for people, such as B-PER or I-PERSON")
    return labels


def _digest(*files: Path) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()

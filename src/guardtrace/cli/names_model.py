"""`guardtrace names-model`."""

import logging
from pathlib import Path
from typing import Annotated

import typer


def names_model(
    source: Annotated[
        str | None,
        typer.Argument(
            help="A BERT or DistilBERT token classifier: its name on the Hugging Face Hub, or its folder. "
            "By default, dslim/bert-base-NER-uncased.",
            show_default=False,
        ),
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(
            file_okay=False,
            help="The folder to write. By default, GUARDTRACE_NAMES_MODEL or ~/.cache/guardtrace/names.",
        ),
    ] = None,
) -> None:
    """Download and prepare the model that finds people's names."""
    from guardtrace._local.names import store
    from guardtrace.errors import ConfigError

    folder = store.folder_or_default(to)
    # The quantizer warns about a step that this model does not need.
    logging.basicConfig(level=logging.ERROR)
    try:
        store.require_extra("huggingface_hub", "onnx", "onnxruntime", "safetensors", "tokenizers")
        from guardtrace._local.names.prepare import DEFAULT_SOURCE, prepare

        typer.echo(f"Preparing {source or DEFAULT_SOURCE}.", err=True)
        prepare(source or DEFAULT_SOURCE, folder)
        store.load_finder(folder)
    except Exception as error:  # The hub's client, the weights' reader and the disk each have their own.
        cause = error.message if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
        typer.echo(f"Error: {cause}", err=True)
        raise typer.Exit(1) from None
    typer.echo(f"The model is in {folder}.")
    if folder != store.folder_or_default(None):
        typer.echo(f"To use it, set {store.FOLDER_VARIABLE} to that folder, or pass it as pii(model=...).")

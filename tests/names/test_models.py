"""`guardtrace names-model` on a user's own folder. Small models with random weights stand for real ones."""

import json
import math

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file
from typer.testing import CliRunner

from guardtrace import ConfigError, pii
from guardtrace.cli import app

WIDTH, HEADS = 32, 2
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ann", "lee", "and"]
LAYERS = {
    "bert": """encoder.layer.0 attention.self.query attention.self.key attention.self.value
        attention.output.dense attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm""",
    "distilbert": """transformer.layer.0 attention.q_lin attention.k_lin attention.v_lin
        attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm""",
}


def layer_names(kind):
    prefix, *names = LAYERS[kind].split()
    return [f"{kind}.{prefix}.{name}" for name in names]


def write_model(folder, kind="bert", seed=0, **config):
    random = np.random.default_rng(seed)
    shapes = {"classifier.weight": (2, WIDTH), "classifier.bias": (2,)}
    for name in ["word", "position", *(["token_type"] if kind == "bert" else [])]:
        shapes[f"{kind}.embeddings.{name}_embeddings.weight"] = (512, WIDTH)
    for name in [f"{kind}.embeddings.LayerNorm", *layer_names(kind)]:
        shapes[f"{name}.weight"] = (WIDTH,) if name.lower().endswith("norm") else (WIDTH, WIDTH)
        shapes[f"{name}.bias"] = (WIDTH,)
    weights = {
        name: random.normal(name.lower().endswith("norm.weight"), 0.2, shape).astype("float32")
        for name, shape in shapes.items()
    }
    sizes = ("num_hidden_layers", "num_attention_heads") if kind == "bert" else ("n_layers", "n_heads")
    settings = {"model_type": kind, sizes[0]: 1, sizes[1]: HEADS, "id2label": {"0": "O", "1": "I-PER"}}
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(settings | config))
    (folder / "tokenizer_config.json").write_text("{}")
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    return weights


def reference_logits(weights, kind, ids):
    """The architecture's arithmetic, in full precision."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def table(name):
        return weights.get(f"{kind}.embeddings.{name}_embeddings.weight", [0])

    *projections, attention_output, attention_norm, inner, output, output_norm = layer_names(kind)
    x = table("word")[ids] + table("position")[: len(ids)] + table("token_type")[0]
    x = norm(x, f"{kind}.embeddings.LayerNorm")
    query, key, value = (linear(x, name).reshape(len(ids), HEADS, -1).swapaxes(0, 1) for name in projections)
    scores = np.exp(query @ key.swapaxes(1, 2) / math.sqrt(WIDTH / HEADS))
    attended = (scores / scores.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(len(ids), -1)
    x = norm(x + linear(attended, attention_output), attention_norm)
    hidden = linear(x, inner)
    hidden = hidden * (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
    return linear(norm(x + linear(hidden, output), output_norm), "classifier")


def prepare(source, target):
    return CliRunner().invoke(app, ["names-model", str(source), "--to", str(target)])


@pytest.mark.parametrize("kind", LAYERS)
def test_the_converted_model_computes_what_the_original_does(tmp_path, kind):
    weights, ids = write_model(tmp_path / "source", kind), [2, 5, 6, 7, 5, 3]
    assert prepare(tmp_path / "source", tmp_path / "ready").exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "ready" / "model.onnx")
    (logits,) = session.run(None, {"input_ids": [ids], "position_ids": [list(range(len(ids)))]})
    np.testing.assert_allclose(logits[0], reference_logits(weights, kind, ids), atol=0.1)


def test_a_checks_version_follows_the_model_and_not_its_folder(tmp_path, monkeypatch):
    write_model(tmp_path / "one")
    write_model(tmp_path / "two", seed=1)
    versions = []
    for source, target in [("one", "a"), ("one", "b"), ("two", "b")]:
        prepare(tmp_path / source, tmp_path / target)
        versions.append(pii("Person", local=True, model=tmp_path / target).version)
    assert versions[0] == versions[1] != versions[2]
    monkeypatch.setenv("GUARDTRACE_NAMES_MODEL", str(tmp_path / "a"))
    assert pii("Person", local=True).version == versions[0]


@pytest.mark.parametrize(
    ("config", "missing", "cause"),
    [
        ({"model_type": "roberta"}, None, "BERT or DistilBERT"),
        ({"hidden_act": "relu"}, None, "BERT or DistilBERT"),
        ({"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}}, None, "no label for people"),
        ({"max_position_embeddings": 128}, None, "512 tokens"),
        ({"num_hidden_layers": 2}, None, "layer.1"),
        ({}, "model.safetensors", "no model.safetensors"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_and_the_earlier_one_stays(tmp_path, config, missing, cause):
    write_model(tmp_path / "good")
    prepare(tmp_path / "good", ready := tmp_path / "ready")
    before = {path.name: path.read_bytes() for path in ready.iterdir()}
    write_model(tmp_path / "bad", **config)
    if missing:
        (tmp_path / "bad" / missing).unlink()
    result = prepare(tmp_path / "bad", ready)
    assert result.exit_code == 1
    assert cause in result.output
    assert {path.name: path.read_bytes() for path in ready.iterdir()} == before


def test_a_missing_or_damaged_model_is_an_error_at_construction(tmp_path):
    with pytest.raises(ConfigError, match=r"no prepared model.*guardtrace names-model"):
        pii("Person", local=True, model=tmp_path)
    write_model(tmp_path / "source")
    prepare(tmp_path / "source", tmp_path / "ready")
    (tmp_path / "ready").rename(tmp_path / "moved")
    (tmp_path / "moved" / "model.onnx").write_bytes(b"cut short")
    with pytest.raises(ConfigError, match=r"damaged.*guardtrace names-model"):
        pii("Person", local=True, model=tmp_path / "moved")


def test_a_mistyped_folder_is_not_taken_for_a_name_on_the_hub(tmp_path):
    assert "no such folder" in prepare(tmp_path / "missing", tmp_path / "ready").output

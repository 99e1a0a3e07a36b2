"""Turns a BERT or DistilBERT token classifier into an 8-bit ONNX model.

The usual exporter needs PyTorch, which is many times the size of the model. ONNX Runtime has an operator for
each part of these two architectures, so the weights only have to be given to those operators in order.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from safetensors.numpy import load_file

_RUNTIME_OPERATORS: Final = "com.microsoft"


class _Architecture(NamedTuple):
    """What an architecture calls its settings in `config.json`, and the weights of each layer."""

    layer_count: str
    head_count: str
    activation: str
    layer: str
    query_key_value: tuple[str, str, str]
    attention_output: str
    attention_norm: str
    intermediate: str
    output: str
    output_norm: str


ARCHITECTURES: Final = {
    "bert": _Architecture(
        layer_count="num_hidden_layers",
        head_count="num_attention_heads",
        activation="hidden_act",
        layer="bert.encoder.layer",
        query_key_value=("attention.self.query", "attention.self.key", "attention.self.value"),
        attention_output="attention.output.dense",
        attention_norm="attention.output.LayerNorm",
        intermediate="intermediate.dense",
        output="output.dense",
        output_norm="output.LayerNorm",
    ),
    "distilbert": _Architecture(
        layer_count="n_layers",
        head_count="n_heads",
        activation="activation",
        layer="distilbert.transformer.layer",
        query_key_value=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        intermediate="ffn.lin1",
        output="ffn.lin2",
        output_norm="output_layer_norm",
    ),
}


def can_convert(config: Mapping[str, Any]) -> bool:
    architecture = ARCHITECTURES.get(config.get("model_type", ""))
    return (
        architecture is not None
        and config.get(architecture.activation, "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
    )


def convert(config: Mapping[str, Any], weights: Path, target: Path) -> None:
    """The model takes `input_ids` and `position_ids` for one text, and gives `logits`."""
    model = _Graph(config, load_file(weights)).model()
    quantize_dynamic(
        model,
        target,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        reduce_range=True,  # With all 8 bits, sums overflow on processors that lack VNNI.
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )


class _Graph:
    """Each method adds operators, and returns the name of their result."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Any]) -> None:
        self._config = config
        self._weights = weights
        self._names = ARCHITECTURES[config["model_type"]]
        self._epsilon = config.get("layer_norm_eps", 1e-12)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def model(self) -> onnx.ModelProto:
        state = self._embeddings(f"{self._config['model_type']}.embeddings")
        for number in range(self._config[self._names.layer_count]):
            state = self._layer(state, f"{self._names.layer}.{number}")
        self._nodes.append(helper.make_node("Identity", [self._linear(state, "classifier")], ["logits"]))
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"])
            for name in ("input_ids", "position_ids")
        ]
        logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, "tokens", "labels"])
        return helper.make_model(
            helper.make_graph(self._nodes, "token classifier", inputs, [logits], self._constants),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME_OPERATORS, 1)],
            ir_version=8,
        )

    def _embeddings(self, prefix: str) -> str:
        words = self._weights[f"{prefix}.word_embeddings.weight"]
        positions = self._weights[f"{prefix}.position_embeddings.weight"]
        if (types := self._weights.get(f"{prefix}.token_type_embeddings.weight")) is not None:
            positions = positions + types[0]  # Every token of a single text has the first type.
        return self._add_and_normalize(
            self._node("Gather", self._constant(words), "input_ids"),
            self._node("Gather", self._constant(positions), "position_ids"),
            f"{prefix}.LayerNorm",
        )

    def _layer(self, state: str, prefix: str) -> str:
        names = self._names
        projections = [f"{prefix}.{name}" for name in names.query_key_value]
        attended = self._node(
            "Attention",
            state,
            self._constant(np.hstack([self._weights[f"{name}.weight"].T for name in projections])),
            self._constant(np.hstack([self._weights[f"{name}.bias"] for name in projections])),
            domain=_RUNTIME_OPERATORS,
            num_heads=self._config[names.head_count],
        )
        attended = self._linear(attended, f"{prefix}.{names.attention_output}")
        state = self._add_and_normalize(attended, state, f"{prefix}.{names.attention_norm}")
        inner = self._linear(state, f"{prefix}.{names.intermediate}")
        output = self._linear(
            self._node("Gelu", inner, domain=_RUNTIME_OPERATORS), f"{prefix}.{names.output}"
        )
        return self._add_and_normalize(output, state, f"{prefix}.{names.output_norm}")

    def _linear(self, state: str, name: str) -> str:
        product = self._node("MatMul", state, self._constant(self._weights[f"{name}.weight"].T))
        return self._node("Add", product, self._constant(self._weights[f"{name}.bias"]))

    def _add_and_normalize(self, first: str, second: str, name: str) -> str:
        scale, bias = (self._constant(self._weights[f"{name}.{part}"]) for part in ("weight", "bias"))
        total = self._node("Add", first, second)
        return self._node("LayerNormalization", total, scale, bias, epsilon=self._epsilon)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _constant(self, values: Any) -> str:
        name = f"weights_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

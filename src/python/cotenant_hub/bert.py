"""Writes BERT and its close kin with ONNX Runtime's fused operators, straight from their weights.

Most embedders, rerankers and text classifiers are of this family. The graph is faster than a traced
one, whose attention ONNX Runtime does not recognise, and it is made sooner.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cotenant_hub.graph import INT32, INT64, Graph
from cotenant_hub.heads import Weights, activate, linear


@dataclass(frozen=True)
class _Family:
    """The names of the modules in transformers. Those of a layer are relative to `layers`."""

    layers: str = "encoder.layer"
    projections: tuple[str, ...] = tuple(f"attention.self.{n}" for n in ("query", "key", "value"))
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    classifier: tuple[str, str, str] = ("pooler.dense", "Tanh", "classifier")
    counts_from_pad_id: bool = False  # Positions do, and they skip any padding token.


_ROBERTA = _Family(
    classifier=("classifier.dense", "Tanh", "classifier.out_proj"), counts_from_pad_id=True
)
FAMILIES = {
    "bert": _Family(),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "mpnet": replace(
        _ROBERTA,
        projections=tuple(f"attention.attn.{n}" for n in "qkv"),
        attention_output="attention.attn.o",
        attention_norm="attention.LayerNorm",
    ),
    "distilbert": _Family(
        layers="transformer.layer",
        projections=tuple(f"attention.{n}_lin" for n in "qkv"),
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        expand="ffn.lin1",
        contract="ffn.lin2",
        output_norm="output_layer_norm",
        classifier=("pre_classifier", "ReLU", "classifier"),
    ),
}


def can_write(model: Any) -> bool:
    config = model.config
    activation = getattr(config, "hidden_act", None) or getattr(config, "activation", None)
    is_causal = getattr(config, "is_decoder", False)
    return config.model_type in FAMILIES and activation == "gelu" and not is_causal


class _Writer:
    def __init__(self, g: Graph, model: Any) -> None:
        self.g = g
        self.model = model
        self.family = FAMILIES[model.config.model_type]
        self.weights: Weights = {
            name.removeprefix(f"{model.base_model_prefix}."): tensor.numpy()
            for name, tensor in model.state_dict().items()
        }
        self.length = g.op("Shape", "input_ids", start=1)

    def norm(self, x: str, name: str) -> str:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        epsilon = self.model.base_model.get_submodule(name).eps
        return self.g.op("LayerNormalization", x, scale, bias, epsilon=epsilon)

    def embed(self, has_token_types: bool) -> str:
        g, weights = self.g, self.weights
        x = g.op("Gather", weights["embeddings.word_embeddings.weight"], "input_ids")
        positions = weights["embeddings.position_embeddings.weight"]
        types = weights.get("embeddings.token_type_embeddings.weight")
        if types is not None and has_token_types:
            x = g.op("Add", x, g.op("Gather", types, "token_type_ids"))
        elif types is not None:
            positions = positions + types[0]
        if self.family.counts_from_pad_id:
            pad_id = self.model.base_model.embeddings.padding_idx
            counts = g.op("Cast", g.op("Not", g.op("Equal", "input_ids", pad_id)), to=INT64)
            places = g.op("Add", g.op("Mul", g.op("CumSum", counts, 1), counts), pad_id)
            x = g.op("Add", x, g.op("Gather", positions, places))
        else:
            x = g.op("Add", x, g.op("Slice", positions, [0], self.length, [0]))
        return self.norm(x, "embeddings.LayerNorm")

    def position_bias(self, max_tokens: int) -> list[str]:
        """MPNet's, as the last inputs of Attention."""
        if self.model.config.model_type != "mpnet":
            return []
        import torch

        table = self.model.base_model.encoder.compute_position_bias(torch.zeros(1, max_tokens))
        ends = self.g.op("Concat", self.length, self.length, axis=0)
        return ["", self.g.op("Slice", table.numpy(), [0, 0], ends, [2, 3])]

    def layer(self, x: str, index: int, masks: list[str], keeps_first: bool) -> str:
        g, family, weights = self.g, self.family, self.weights
        at = f"{family.layers}.{index}."
        attended = g.op(
            "com.microsoft.Attention",
            x,
            np.concatenate([weights[f"{at}{name}.weight"] for name in family.projections]).T,
            np.concatenate([weights[f"{at}{name}.bias"] for name in family.projections]),
            *masks,
            num_heads=self.model.config.num_attention_heads,
        )
        if keeps_first:
            x, attended = (g.op("Slice", value, [0], [1], [1]) for value in (x, attended))
        y = linear(g, attended, weights, at + family.attention_output)
        x = self.norm(g.op("Add", y, x), at + family.attention_norm)
        y = activate(g, "GELU", linear(g, x, weights, at + family.expand))
        y = linear(g, y, weights, at + family.contract)
        return self.norm(g.op("Add", y, x), at + family.output_norm)


def write(g: Graph, model: Any, has_token_types: bool, max_tokens: int, keeps_first: bool) -> str:
    """Returns the tokens' states, or a classifier's logits.

    With `keeps_first`, the last layer works only on each row's first token.
    """
    writer = _Writer(g, model)
    x = writer.embed(has_token_types)
    lengths = g.op("Cast", g.op("ReduceSum", "attention_mask", axes=[1], keepdims=0), to=INT32)
    masks = [lengths, *writer.position_bias(max_tokens)]
    count = model.config.num_hidden_layers
    for index in range(count):
        x = writer.layer(x, index, masks, keeps_first and index == count - 1)
    if model.base_model is model:
        return x
    hidden, activation, last = writer.family.classifier
    x = linear(g, g.op("Gather", x, 0, axis=1), writer.weights, hidden)
    return linear(g, activate(g, activation, x), writer.weights, last)

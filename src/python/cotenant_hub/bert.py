"""Writes the graph of BERT and its close kin straight from their weights, so that it skips padding.

Most embedders, rerankers and text classifiers are of this family. Nine tenths of their time goes on
matrix products that treat each token alike, so the graph packs a batch's real tokens into one
matrix, [tokens, width], and pads them again only for attention.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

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
        lengths = g.op("ReduceSum", "attention_mask", axes=[1], keepdims=0)
        self.lengths = g.op("Cast", lengths, to=INT32)
        mask = g.op("Reshape", "attention_mask", [-1])
        # Each real token's index in the flattened batch.
        self.real = g.op("Reshape", g.op("NonZero", mask), [-1])
        # Each place's index among the packed tokens. Padding repeats the token before it.
        packed = g.op("Sub", g.op("CumSum", mask, 0), 1)
        self.packed = g.op("Reshape", packed, g.op("Shape", "input_ids"))

    def pack(self, x: str, *width: int) -> str:
        return self.g.op("Gather", self.g.op("Reshape", x, [-1, *width]), self.real)

    def unpack(self, x: str) -> str:
        return self.g.op("Gather", x, self.packed)

    def norm(self, x: str, name: str) -> str:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        epsilon = self.model.base_model.get_submodule(name).eps
        return self.g.op("LayerNormalization", x, scale, bias, epsilon=epsilon)

    def positions(self) -> str:
        g = self.g
        if not self.family.counts_from_pad_id:
            return g.op("Sub", g.op("CumSum", "attention_mask", 1), 1)
        pad_id = self.model.base_model.embeddings.padding_idx
        counts = g.op("Cast", g.op("Not", g.op("Equal", "input_ids", pad_id)), to=INT64)
        return g.op("Add", g.op("Mul", g.op("CumSum", counts, 1), counts), pad_id)

    def embed(self, has_token_types: bool) -> str:
        g, weights = self.g, self.weights
        x = g.op("Gather", weights["embeddings.word_embeddings.weight"], self.pack("input_ids"))
        types = weights.get("embeddings.token_type_embeddings.weight")
        if types is not None:
            own = (
                g.op("Gather", types, self.pack("token_type_ids")) if has_token_types else types[0]
            )
            x = g.op("Add", x, own)
        table = weights["embeddings.position_embeddings.weight"]
        x = g.op("Add", x, g.op("Gather", table, self.pack(self.positions())))
        return self.norm(x, "embeddings.LayerNorm")

    def position_bias(self, max_tokens: int) -> list[str]:
        """MPNet's, as the last input of its attention."""
        if self.model.config.model_type != "mpnet":
            return []
        import torch

        table = self.model.base_model.encoder.compute_position_bias(torch.zeros(1, max_tokens))
        ends = self.g.op("Concat", self.length, self.length, axis=0)
        return [self.g.op("Slice", table.numpy(), [0, 0], ends, [2, 3])]

    def layer(self, x: str, index: int, bias: list[str], keeps_first: bool) -> str:
        g, family, weights = self.g, self.family, self.weights
        config = self.model.config
        at = f"{family.layers}.{index}."
        attended = g.op(
            "com.microsoft.MultiHeadAttention",
            *(self.unpack(linear(g, x, weights, at + name)) for name in family.projections),
            "",
            self.lengths,
            *bias,
            num_heads=config.num_attention_heads,
        )
        if keeps_first:
            x = g.op("Gather", x, g.op("Gather", self.packed, 0, axis=1))
            attended = g.op("Gather", attended, 0, axis=1)
        else:
            attended = self.pack(attended, config.hidden_size)
        y = linear(g, attended, weights, at + family.attention_output)
        x = self.norm(g.op("Add", y, x), at + family.attention_norm)
        y = activate(g, "GELU", linear(g, x, weights, at + family.expand))
        y = linear(g, y, weights, at + family.contract)
        return self.norm(g.op("Add", y, x), at + family.output_norm)


def write(g: Graph, model: Any, has_token_types: bool, max_tokens: int, keeps_first: bool) -> str:
    """Returns the tokens' states, or a classifier's logits.

    With `keeps_first`, which a classifier needs, the last layer gives only each row's first token.
    """
    writer = _Writer(g, model)
    x = writer.embed(has_token_types)
    bias = writer.position_bias(max_tokens)
    count = model.config.num_hidden_layers
    for index in range(count):
        x = writer.layer(x, index, bias, keeps_first and index == count - 1)
    if model.base_model is model:
        return g.op("Unsqueeze", x, axes=[1]) if keeps_first else writer.unpack(x)
    hidden, activation, last = writer.family.classifier
    x = activate(g, activation, linear(g, x, writer.weights, hidden))
    return linear(g, x, writer.weights, last)

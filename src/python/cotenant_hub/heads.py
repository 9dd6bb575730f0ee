"""What follows the network in the graph: pooling, further modules, activation and labels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from cotenant_hub import kinds
from cotenant_hub.graph import FLOAT, INT64, STRING, Graph
from cotenant_hub.layout import Layout, Step
from cotenant_hub.messages import Refusal

Weights = dict[str, np.ndarray]


def activate(g: Graph, name: str, x: str) -> str:
    if name == "Softmax":
        return g.op("Softmax", x, axis=1)
    if name == "Sigmoid":
        # ONNX Runtime's Sigmoid is an approximation, which puts very low scores out of order.
        return g.op("Reciprocal", g.op("Add", g.op("Exp", g.op("Neg", x)), 1.0))
    if name == "SiLU":
        return g.op("Mul", x, g.op("Sigmoid", x))
    if name == "GELU":
        gate = g.op("Add", g.op("Erf", g.op("Div", x, math.sqrt(2))), 1.0)
        return g.op("Mul", g.op("Mul", x, gate), 0.5)
    return g.op("Relu" if name == "ReLU" else name, x)


def linear(g: Graph, x: str, weights: Weights, name: str) -> str:
    x = g.op("MatMul", x, weights[f"{name}.weight"].T)
    return g.op("Add", x, weights[f"{name}.bias"]) if f"{name}.bias" in weights else x


def _pool(g: Graph, mode: str, states: str, mask: str, skipped: int) -> str:
    """`states` is [N, L, D]. The first `skipped` tokens of each row are left out."""
    if mode == "cls" and not skipped:
        return g.op("Gather", states, 0, axis=1)
    mask = g.op("Unsqueeze", g.op("Cast", mask, to=FLOAT), axes=[2])
    place = g.op("CumSum", mask, 1)  # From 1. It stays at the length over the padding.
    weights = mask
    if skipped:
        weights = g.op("Mul", mask, g.op("Cast", g.op("Greater", place, skipped + 0.5), to=FLOAT))
    if mode == "max":
        is_kept = g.op("Greater", weights, 0.5)
        return g.op("ReduceMax", g.op("Where", is_kept, states, -1e9), axes=[1], keepdims=0)
    if mode == "cls":
        weights = g.op("Mul", weights, g.op("Cast", g.op("Less", place, skipped + 1.5), to=FLOAT))
    elif mode == "lasttoken":
        before_last = g.op("Sub", g.op("ReduceSum", mask, axes=[1]), 0.5)
        weights = g.op("Mul", weights, g.op("Cast", g.op("Greater", place, before_last), to=FLOAT))
    elif mode == "weightedmean":
        weights = g.op("Mul", weights, place)
    total = g.op("MatMul", g.op("Transpose", weights, perm=[0, 2, 1]), states)
    count = g.op("Max", g.op("ReduceSum", weights, axes=[1], keepdims=0), 1e-9)
    divisor = g.op("Sqrt", count) if mode == "mean_sqrt_len_tokens" else count
    return g.op("Div", g.op("Squeeze", total, axes=[1]), divisor)


def _apply(g: Graph, step: Step, weights: Weights, x: str) -> str:
    if step.kind == "Normalize":
        length = g.op("Sqrt", g.op("ReduceSum", g.op("Mul", x, x), axes=[1]))
        return g.op("Div", x, g.op("Max", length, 1e-12))
    if step.kind == "LayerNorm":
        x = g.op("Sub", x, g.op("ReduceMean", x, axes=[1]))
        variance = g.op("ReduceMean", g.op("Mul", x, x), axes=[1])
        x = g.op("Div", x, g.op("Sqrt", g.op("Add", variance, 1e-5)))
        return g.op("Add", g.op("Mul", x, weights["norm.weight"]), weights["norm.bias"])
    y = activate(g, step.activation, linear(g, x, weights, "linear"))
    if not step.has_residual:
        return y
    return g.op("Add", y, linear(g, x, weights, "residual") if "residual.weight" in weights else x)


@dataclass
class Head:
    layout: Layout
    weights: list[Weights]  # For each of the layout's steps.
    prompt_tokens: int

    def _embed(self, g: Graph, states: str, width: int) -> tuple[str, int]:
        layout = self.layout
        skipped = 0 if layout.pools_prompt else self.prompt_tokens
        parts = [_pool(g, mode, states, "attention_mask", skipped) for mode in layout.pooling]
        x = g.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        width *= len(parts)
        for step, weights in zip(layout.steps, self.weights):
            x = _apply(g, step, weights, x)
            width = len(weights["linear.weight"]) if step.kind == "Dense" else width
        if layout.dimensions and layout.dimensions < width:
            return g.op("Slice", x, [0], [layout.dimensions], [1]), layout.dimensions
        return x, width

    def add_to(self, g: Graph, x: str, width: int) -> None:
        """`x` is the tokens' states if the model pools them, or else logits, `width` wide."""
        layout = self.layout
        if layout.pooling:
            x, width = self._embed(g, x, width)
        if layout.task == kinds.EMBEDDING:
            g.output("embedding", x, FLOAT, ["batch", width])
        elif width != (count := len(layout.labels) or 1):
            raise Refusal(f"the network gives {width} scores, and config.json has {count} labels")
        elif layout.task == kinds.RERANKING:
            score = g.op("Squeeze", activate(g, layout.activation, x), axes=[1])
            g.output("score", score, FLOAT, ["batch"])
        else:
            scores = activate(g, layout.activation, x)
            best = g.op("ArgMax", x, axis=1, keepdims=0)
            labels = np.array(layout.labels, object)
            g.output("label", g.op("Gather", labels, best), STRING, ["batch"])
            g.output("score", g.op("ReduceMax", scores, axes=[1], keepdims=0), FLOAT, ["batch"])
            g.output("scores", scores, FLOAT, ["batch", width])
        if not layout.takes_images:
            tokens = g.op("ReduceSum", "attention_mask", axes=[1], keepdims=0)
            g.output("tokens", tokens, INT64, ["batch"])

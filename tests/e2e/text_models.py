"""Tiny ONNX models with the tensors of hub models. They look texts up in NUMBERS."""

import math

import numpy as np
import onnx
from onnx import parser

NUMBERS = {"one": 1.0, "two": 2.0, "три": 3.0, "broken": math.nan}
WIDTH = 384
WEIGHTS = np.random.default_rng(1).standard_normal((2, WIDTH), np.float32)

TEXTS = {
    "embed": """(string[N] text) => (float[N, 384] embedding, int64[N] tokens)
        <int64[1] axis = {1}> {
        column = Unsqueeze(number, axis) scaled = Mul(column, slope) raw = Add(scaled, base)
        length = ReduceL2(raw, axis) embedding = Div(raw, length)
        tokens = Cast<to = 7>(number) }""",
    "rank": """(string[N, 2] text) => (float[N] score) <int64[1] axis = {1}> {
        score = ReduceProd<keepdims = 0>(number, axis) }""",
    "classify": """(string[N] text) => (string[N] label, float[N] score) {
        label = Identity(text) score = Identity(number) }""",
    "see": "(string[N] image) => (string[N] label) { label = Identity(image) }",
}


def embedding_of(text):
    raw = NUMBERS.get(text, 0) * WEIGHTS[0] + WEIGHTS[1]
    return raw / np.linalg.norm(raw)


def write_all(folder):
    look_up = onnx.helper.make_node(
        "LabelEncoder",
        ["text"],
        ["number"],
        domain="ai.onnx.ml",
        keys_strings=list(NUMBERS),
        values_floats=list(NUMBERS.values()),
        default_float=0.0,
    )
    for name, text in TEXTS.items():
        opsets = '["" : 19, "ai.onnx.ml" : 2]'
        model = parser.parse_model(f"<ir_version: 9, opset_import: {opsets}> {name} {text}")
        if "number" in text:
            model.graph.node.insert(0, look_up)
        if name == "embed":
            model.graph.initializer.extend(
                map(onnx.numpy_helper.from_array, WEIGHTS, ["slope", "base"])
            )
        onnx.save(model, folder / f"{name}.onnx")
    return {name: folder / f"{name}.onnx" for name in TEXTS}

"""Small real ONNX models, each with one property that the server must cope with."""

import numpy as np
import onnx
from onnx import parser

TEXTS = {
    "double": "(float[N, 4] x) => (float[N, 4] y) { y = Add(x, x) }",
    "negate": "(float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }",
    "subtract": """(float[N, 4] a, float[N, 4] b) => (float[N, 4] difference) {
        difference = Sub(a, b) }""",
    "ragged": "(float[N, L] x) => (float[N, L] y, float[N, L] z) { y = Add(x, x) z = Neg(x) }",
    "total": "(float[N, 4] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }",
    # Its output has the shape of a batch, but each row depends on the others.
    "across_rows": "(float[N, 4] x) => (float[N, 4] y) { y = Softmax<axis = 0>(x) }",
    "scaled": """(float[N, 4096] x) => (float[N, 4096] y) {
        top = ReduceMax(x) y = Div(x, top) }""",
    "divide": "(int64[N] a, int64[N] b) => (int64[N] y) { y = Div(a, b) }",
    "scalar": "(float x) => (float y) { y = Neg(x) }",
    "invert": "(float[N] x) => (float[N] y) { y = Reciprocal(x) }",
    "lookup": """(int64[N, 1] id) => (float[N, 1] y) <float[3] table = {10, 20, 30}> {
        y = Gather(table, id) }""",
    "echo": """(bool[N] b, uint8[N] u, int64[N] i, float16[N] h, double[N] d, string[N] s)
        => (bool[N] b2, uint8[N] u2, int64[N] i2, float16[N] h2, double[N] d2, string[N] s2) {
        b2 = Identity(b) u2 = Identity(u) i2 = Identity(i) h2 = Identity(h) d2 = Identity(d)
        s2 = Identity(s) }""",
    # It multiplies matrices as many times as it is told, so a test chooses how long it blocks.
    "spin": """(int64[1] turns) => (float y) <int64[2] side = {256, 256}, bool go = {1}> {
        zeros = ConstantOfShape(side)
        count = Squeeze(turns)
        last = Loop(count, go, zeros) <body = step (int64 i, bool on, float[256, 256] m)
            => (bool still, float[256, 256] next) { still = Identity(on) next = MatMul(m, m) }>
        y = ReduceSum<keepdims = 0>(last) }""",
}


def _parse(name, text):
    return parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {name} {text}')


def _dense(name, layers):
    """Heavy work for each row, from a small input."""
    steps = " ".join(f"m{i} = MatMul(h{i}, w) h{i + 1} = Tanh(m{i})" for i in range(layers))
    model = _parse(
        name,
        f"""(float[N, 1, 1] x) => (float[N, 1, 1] y) <int64[2] axes = {{1, 2}}> {{
        h0 = Mul(x, w) {steps} y = ReduceMean(h{layers}, axes) }}""",
    )
    weights = np.random.default_rng(1).standard_normal((256, 256), np.float32) / 16
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def write_all(folder):
    models = {name: _parse(name, text) for name, text in TEXTS.items()}
    models |= {"heavy": _dense("heavy", 32), "light": _dense("light", 2)}
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    return {name: folder / f"{name}.onnx" for name in models}

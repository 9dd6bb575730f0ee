"""The models that every server is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness import models
from harness.models import Model

# Of the three unlike models. The first two are about ten times a request's time on one core.
MIXED_SLOS_MS = (150.0, 100.0, 20.0)


@dataclass(frozen=True)
class PythonModel(Model):
    """Servers run `code`, and their answers are checked against the ONNX file's."""

    code: Path


def _made(
    name: str,
    nodes: Sequence[onnx.NodeProto],
    weights: dict[str, np.ndarray],
    widths: tuple[int, int],
) -> Model:
    """A model from x to y, each with a batch axis and one of these widths."""
    x, y = (
        helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, ["batch", width])
        for tensor, width in zip("xy", widths, strict=True)
    )
    stored = [numpy_helper.from_array(array, key) for key, array in weights.items()]
    graph = helper.make_graph(nodes, name, [x], [y], stored)
    path = models.FOLDER / f"{name}.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    sample = np.random.default_rng(1).standard_normal((1, widths[0]), np.float32)
    return models.with_input_data(Model(name, path, "generated", [{"x": sample}]))


def trivial(width: int = 4) -> Model:
    """It doubles its input."""
    return _made(f"double{width}", [helper.make_node("Add", ["x", "x"], ["y"])], {}, (width, width))


def trivial_in_python() -> PythonModel:
    twin = trivial()
    code = Path(__file__).parent / "adapters" / "double.py"
    return PythonModel(twin.name, twin.path, twin.source, twin.samples, code)


def ranker() -> Model:
    """A perceptron over 256 features, of the kind that scores one item."""
    random = np.random.default_rng(1)
    weights = {
        f"w{layer}": random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
        for layer, shape in enumerate([(256, 2048), (2048, 1024), (1024, 1)])
    }
    nodes = [
        helper.make_node("MatMul", ["x", "w0"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "w1"], ["c"]),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("MatMul", ["d", "w2"], ["y"]),
    ]
    return _made("ranker", nodes, weights, (256, 1))


def pretrained() -> list[Model]:
    """ResNet-18 and MiniLM."""
    return models.obtain()


def mixed() -> list[Model]:
    """The image is smaller than usual, so that a trial of seconds has enough of its requests."""
    return [*models.obtain(models.Sizes(image_side=128, tokens=32)), ranker()]

"""Adds to ONNX graphs, in whichever operator set they use."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17
# What the server's ONNX Runtime runs, which may be older than this interpreter's.
NEWEST_OPSET = 23
_NEWEST_IR = 10

FLOAT, INT32, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
STRING = onnx.TensorProto.STRING

# The operator set from which an operator takes its axes as an input.
_AXES_ARE_INPUT = {
    "ReduceSum": 13,
    "Squeeze": 13,
    "Unsqueeze": 13,
    "ReduceMax": 18,
    "ReduceMean": 18,
}


def all_nodes(nodes: Sequence[Any]) -> Iterator[Any]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


class Graph:
    def __init__(self, model: Any = None) -> None:
        """Takes over `model`, whose inputs and outputs are then to be declared anew."""
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        empty = helper.make_model(helper.make_graph([], "network", [], []), opset_imports=opsets)
        self._model = empty if model is None else model
        self._model.ir_version = min(max(self._model.ir_version, 7), _NEWEST_IR)
        self._graph = self._model.graph
        self._numbers = itertools.count()
        self.opset = max(o.version for o in self._model.opset_import if o.domain in ("", "ai.onnx"))
        for values in (self._graph.input, self._graph.output, self._graph.value_info):
            del values[:]
        self._adopted_nodes = len(self._graph.node)

    def rename(self, names: dict[str, str]) -> None:
        for node in all_nodes(self._graph.node):
            for values in (node.input, node.output):
                values[:] = [names.get(name, name) for name in values]
        for tensor in self._graph.initializer:
            tensor.name = names.get(tensor.name, tensor.name)

    def constant(self, value: Any) -> str:
        """Integers become INT64, and other numbers FP32."""
        array = np.asarray(value)
        name = f"hub/constant_{next(self._numbers)}"
        if array.dtype.kind in "iuf":
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        self._graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
        return name

    def op(self, kind: str, *inputs: Any, axes: Sequence[int] = (), **attributes: Any) -> str:
        """Each input is a value's name or a constant. Returns the name of the result."""
        domain, _, kind = kind.rpartition(".")
        if axes and self.opset >= _AXES_ARE_INPUT[kind]:
            inputs = (*inputs, axes)
        elif axes:
            attributes["axes"] = axes
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        result = f"hub/{kind}_{next(self._numbers)}"
        node = helper.make_node(kind, names, [result], result, domain=domain, **attributes)
        self._graph.node.append(node)
        return result

    def input(self, name: str, element: int, shape: Sequence[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, value: str, element: int, shape: Sequence[int | str]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name], f"hub/{name}"))
        self._graph.output.append(helper.make_tensor_value_info(name, element, shape))

    def run_new_nodes_first(self) -> None:
        """Moves the nodes added so far before those of the model that was taken over."""
        adopted = {node.output[0] for node in self._graph.node[: self._adopted_nodes]}
        self._graph.node.sort(key=lambda node: node.output[0] in adopted)

    def _drop_unused(self) -> None:
        used = {output.name for output in self._graph.output}
        for index in reversed(range(len(self._graph.node))):
            node = self._graph.node[index]
            if used.isdisjoint(node.output):
                del self._graph.node[index]
            else:
                used.update(name for inner in all_nodes([node]) for name in inner.input if name)
        for index in reversed(range(len(self._graph.initializer))):
            if self._graph.initializer[index].name not in used:
                del self._graph.initializer[index]

    def serialize(self) -> bytes:
        return self._model.SerializeToString()

    def save(self, path: Path) -> None:
        """The weights go in a file beside it, since the graph's own cannot pass 2 GB."""
        self._drop_unused()
        data = path.with_name(f"{path.name}.data")
        with data.open("wb") as file:
            for tensor in self._graph.initializer:
                content = tensor.raw_data
                if len(content) >= 1024:
                    offset = file.seek(-file.tell() % 64, 1)
                    file.write(content)
                    onnx.external_data_helper.set_external_data(
                        tensor, data.name, offset, len(content)
                    )
                    tensor.ClearField("raw_data")
        path.write_bytes(self.serialize())

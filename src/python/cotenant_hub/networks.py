"""Makes a network in an ONNX file take the inputs that the worker gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cotenant_hub.graph import FLOAT, NEWEST_OPSET, Graph, all_nodes
from cotenant_hub.messages import Refusal

_STATES = ("last_hidden_state", "token_embeddings")
_OUR_NAMES = (
    *("input_ids", "attention_mask", "token_type_ids", "pixel_values"),
    *("embedding", "label", "score", "scores", "tokens"),
)
_QUANTISED = ("Quantize", "Dequantize", "Integer", "NBits", "QLinear", "Bnb4")


def _choose_output(model: Any, gives_states: bool) -> Any:
    names, rank = (_STATES, 3) if gives_states else (("logits",), 2)
    named = [output for output in model.graph.output if output.name in names]
    shaped = [o for o in model.graph.output if len(o.type.tensor_type.shape.dim) == rank]
    if not named and not shaped:
        raise Refusal(f"it has no output {names[0]}")
    return (named or shaped)[0]


def _feed(g: Graph, name: str, given: list[str]) -> str:
    if name in given:
        return name
    if name == "token_type_ids" and "input_ids" in given:
        return g.op("Mul", "input_ids", 0)
    if name == "position_ids" and "input_ids" in given:
        return g.op("Sub", g.op("CumSum", "attention_mask", 1), 1)
    if given == ["pixel_values"]:
        return given[0]
    raise Refusal(f"it has an input {name}, which cannot be made from a text")


def adopt(
    model: Any, given: list[str], declare: Callable[[Graph], None], gives_states: bool
) -> tuple[Graph, str, int]:
    """Returns the graph, its states or logits, and their width, which is 0 if it is not stated."""
    for node in all_nodes(model.graph.node):
        if any(word in node.op_type for word in _QUANTISED):
            raise Refusal(f"it is quantised ({node.op_type})")
    output = _choose_output(model, gives_states)
    result, axes = output.name, output.type.tensor_type.shape.dim
    width = axes[-1].dim_value if axes else 0
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = {
        value.name: value.type.tensor_type.elem_type
        for value in model.graph.input
        if value.name not in constants
    }
    g = Graph(model)
    if not 11 <= g.opset <= NEWEST_OPSET:
        raise Refusal(f"its operator set is {g.opset}, and must be from 11 to {NEWEST_OPSET}")
    names = {name: f"network/{name}" for name in _OUR_NAMES}
    g.rename(names)
    declare(g)
    for name, element in inputs.items():
        g.rename({names.get(name, name): g.op("Cast", _feed(g, name, given), to=element)})
    g.run_new_nodes_first()
    return g, g.op("Cast", names.get(result, result), to=FLOAT), width

"""What the proof accepts gives each row the answer that it gets alone, and it accepts enough."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
import real_exports
from onnx import helper, numpy_helper
from onnxruntime.transformers.optimizer import optimize_model
from random_graphs import random_graph, session_of

from harness import models
from harness.product import cotenant

FIRST_SEED, SEEDS = map(int, os.environ.get("COTENANT_GRAPH_SEEDS", "0,600").split(","))
PROVEN = "batched: its graph proves that rows are independent"
SCALES = [1, 1e4, 1e-3, -30, 1, 300]


def explain(folder, files):
    """What `check` says of each file."""
    config = folder / "check.yaml"
    config.write_text(json.dumps({"models": [{"name": f.stem, "path": str(f)} for f in files]}))
    found = json.loads(cotenant("check", config, "--json").stdout)["models"]
    return {name: model["detail"] for name, model in found.items()}


def proven(folder, graphs):
    """The names of the models that the proof accepts, whatever the trial then says."""
    for name, model in graphs.items():
        onnx.save(model, folder / f"{name}.onnx")
    details = explain(folder, [folder / f"{name}.onnx" for name in graphs])
    accepted = (PROVEN, "not batched: in a trial")
    return [name for name, detail in details.items() if detail.startswith(accepted)]


def same(a, b):
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    largest = np.abs(b[np.isfinite(b)]).max(initial=0)
    rounding = 1e-2 if a.dtype == np.float16 else 1e-4
    return np.allclose(a, b, rtol=rounding, atol=rounding * largest, equal_nan=True)


def answers_as_alone(model, requests):
    """True too if the batch fails, since the server then runs each request alone."""
    batch = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
    try:
        session = session_of(model)
        together = session.run(None, batch)
    except Exception:
        return True
    first = 0
    for request in requests:
        rows = len(next(iter(request.values())))
        try:
            alone = session.run(None, request)
        except Exception:
            return False
        parts = [output[first : first + rows] if output.ndim else output for output in together]
        if not all(map(same, parts, alone)):
            return False
        first += rows
    return True


def test_no_random_graph_that_is_proven_answers_differently_when_joined(tmp_path):
    graphs = {f"seed{seed}": random_graph(seed) for seed in range(FIRST_SEED, FIRST_SEED + SEEDS)}
    random = np.random.default_rng(1)

    def keeps_rows_apart(name):
        model, row = graphs[name]
        for sizes in ([1, 1], [1, 1, 1], [1, 2, 3], [1] * 6):
            xs = [
                random.standard_normal((n, *row)) * s for n, s in zip(sizes, SCALES, strict=False)
            ]
            if not answers_as_alone(model, [{"x": x.astype(np.float32)} for x in xs]):
                return False
        return True

    accepted = set(proven(tmp_path, {name: model for name, (model, _) in graphs.items()}))
    independent = set(filter(keeps_rows_apart, graphs))
    assert accepted <= independent
    assert len(accepted) > 0.6 * len(independent) > 0.2 * SEEDS
    assert len(independent) < 0.8 * SEEDS


def with_rows(model, values, batched):
    """The inputs so named get a free first axis, and the others become weights."""
    made = onnx.ModelProto()
    made.CopyFrom(model)
    del made.graph.input[:]
    for described in model.graph.input:
        value = values[described.name]
        if described.name in batched:
            kind, shape = described.type.tensor_type.elem_type, ["N", *value.shape[1:]]
            made.graph.input.append(helper.make_tensor_value_info(described.name, kind, shape))
        else:
            made.graph.initializer.append(numpy_helper.from_array(value, described.name))
    for output in made.graph.output:
        output.type.tensor_type.ClearField("shape")
    del made.graph.value_info[:]
    return made


def operator_tests():
    """Each of the onnx package's, with its first input as the batch, and with all that could be."""
    for case in sorted((Path(onnx.backend.test.__file__).parent / "data/node").iterdir()):
        model = onnx.load(case / "model.onnx")
        tensors = [*model.graph.input, *model.graph.output]
        if not model.graph.input or not all(t.type.HasField("tensor_type") for t in tensors):
            continue
        values = {
            described.name: numpy_helper.to_array(
                onnx.load_tensor(case / f"test_data_set_0/input_{i}.pb")
            )
            for i, described in enumerate(model.graph.input)
        }
        first = next(iter(values.values()))
        if first.ndim == 0 or first.size == 0:
            continue
        alike = tuple(name for name, value in values.items() if value.shape[:1] == first.shape[:1])
        for batched in {alike[:1], alike}:
            inputs = {name: values[name] for name in batched}
            yield f"{case.name}-{len(batched)}", with_rows(model, values, batched), inputs


def test_no_operator_test_of_onnx_that_is_proven_answers_differently_when_joined(tmp_path):
    cases = {name: (model, inputs) for name, model, inputs in operator_tests()}
    accepted = proven(tmp_path, {name: model for name, (model, _) in cases.items()})
    wrong = []
    for name in accepted:
        model, inputs = cases[name]
        rows = len(next(iter(inputs.values())))
        for count in {min(rows, len(SCALES)), len(SCALES)}:
            with warnings.catch_warnings(action="ignore"):
                requests = [
                    {
                        key: value[[i % rows]] * value.dtype.type(scale)
                        if value.dtype in (np.float32, np.float64)
                        else value[[i % rows]]
                        for key, value in inputs.items()
                    }
                    for i, scale in enumerate(SCALES[:count])
                ]
            wrong += [] if answers_as_alone(model, requests) else [name]
    assert wrong == []
    assert len(accepted) > 500


def test_ordinary_networks_of_both_exporters_are_proven(tmp_path):
    details = explain(tmp_path, real_exports.export_all(tmp_path))
    assert len(details) == 10
    assert details == dict.fromkeys(details, PROVEN)


def test_minilm_is_proven_as_published_and_as_onnx_runtime_fuses_it(tmp_path):
    minilm = models.obtain(models.SMALL)[1]
    if minilm.name != "minilm":
        pytest.skip("MiniLM cannot be downloaded")
    fused = optimize_model(str(minilm.path), "bert", opt_level=0)
    assert fused.get_fused_operator_statistics()["Attention"] == 6
    fused.save_model_to_file(str(tmp_path / "fused.onnx"))
    assert explain(tmp_path, [minilm.path, tmp_path / "fused.onnx"]) == dict.fromkeys(
        ["model", "fused"], PROVEN
    )


def test_the_proof_reads_functions_and_operators_as_the_engine_runs_them(tmp_path):
    head = '<ir_version: 9, opset_import: ["" : 19, "own" : 1, "ai.onnx.ml" : 1]>'
    graph = head + "g (float[N, 3] x) => (float[N, 3] y)"
    soften = """<domain: "own", opset_import: ["" : 19]>
        Soften <along: int = 0> (a) => (b) { b = Softmax<axis: int = @along>(a) }"""
    shadow = '<domain: "", opset_import: ["" : 19]> Softmax (a) => (b) { b = Relu(a) }'
    machine = """g (float[N, 3] x) => (float[N, 1] y) { y = ai.onnx.ml.SVMRegressor
        <coefficients = [1.0, 2.0, 3.0], rho = [0.0], kernel_params = [1.0, 0.0, 1.0]>(x) }"""
    texts = {
        "stated": graph + "{ y = own.Soften<along = 1>(x) }" + soften,
        "by_default": graph + "{ y = own.Soften(x) }" + soften,
        "shadowed": graph + "{ y = Softmax<axis = 0>(x) }" + shadow,
        "machine": head + machine,
        "wider": head + machine.replace("N, 3", "N, 6"),
    }
    graphs = {name: onnx.parser.parse_model(text) for name, text in texts.items()}
    assert sorted(proven(tmp_path, graphs)) == ["machine", "stated"]

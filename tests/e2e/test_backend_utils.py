"""triton_python_backend_utils and the instance that runs a model, with no server around them."""

import json
import sys
import textwrap

import numpy as np
import pytest

import triton_python_backend_utils as pb_utils
from cotenant_model.instance import Instance
from cotenant_model.messages import Opening, Refusal, Request, Response

IMPORTS = "import asyncio, json, sys, numpy as np, triton_python_backend_utils as pb\n"
CONFIG = {
    "name": "m",
    "max_batch_size": 0,
    "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [1]}],
    "output": [{"name": name, "data_type": "TYPE_FP32", "dims": [1]} for name in "yz"],
}
INTERNAL = 13


class FakeServer:
    """Its one other model, `double`, doubles x."""

    def __init__(self):
        self.logged = []
        self.calls = []

    def log(self, level, text):
        self.logged.append((level, text))

    def call(self, calls):
        self.calls.append(calls)
        return [
            Response({"y": 2 * call.request.inputs.get("x", 0)})
            if call.model == "double"
            else Response({}, 5, "no such model")
            for call in calls
        ]


@pytest.fixture
def server():
    return FakeServer()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "m" / "3").mkdir(parents=True)
    return tmp_path / "m" / "3"


@pytest.fixture
def load(tmp_path, folder, server, monkeypatch):
    """Opens a model from the body of its class."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "path_hooks", sys.path_hooks.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def open_model(body, top="", **config):
        body = textwrap.indent(textwrap.dedent(body), "    ")
        code = f"{IMPORTS}{top}\nclass TritonPythonModel:\n{body}"
        for path in (folder / "model.py", tmp_path / "copy"):
            path.write_text(code)
        context = {
            "model_config": json.dumps(CONFIG | config),
            "model_name": "m",
            "model_version": "3",
            "model_repository": str(folder.parent),
        }
        opening = Opening(str(tmp_path / "copy"), str(folder / "model.py"), context, False)
        return Instance(opening, server)

    yield open_model
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def request(value=1.0, outputs=(), **fields):
    return Request({"x": np.array([value], np.float32)}, list(outputs), **fields)


def returning(expression):
    return f"def execute(self, requests):\n    r = requests[0]\n    return {expression}"


def said(expression):
    """A model that answers with the repr of an expression, as an error."""
    return returning(f"[pb.InferenceResponse(error=pb.TritonError(repr(({expression}))))]")


ECHO = "pb.InferenceResponse([pb.Tensor('y', r.inputs()[0].as_numpy())])"


def test_a_model_finds_its_files_as_in_triton_and_leaves_nothing_beside_them(load, folder):
    (folder / "near.py").write_text("VALUE = 1")
    (folder / "relative.py").write_text("VALUE = 2")
    (folder.parent / "above.py").write_text("VALUE = 3")
    model = load(
        said("near.VALUE, VALUE, above.VALUE, __name__, __file__, pb.get_model_dir()"),
        top="import near, above\nfrom .relative import VALUE",
    )
    expected = (1, 2, 3, "3.model", str(folder / "model.py"), str(folder))
    assert model.execute([request()])[0].error == repr(expected)
    assert not list(folder.parent.rglob("__pycache__"))


def test_each_request_gets_only_the_declared_outputs_that_it_asked_for(load):
    tensors = "[pb.Tensor(name, np.ones((2, 3)).T) for name in ('z', 'y', 'extra')]"
    model = load(returning(f"[pb.InferenceResponse({tensors}) for _ in requests]"))
    every, one = model.execute([request(), request(outputs=["y"])])
    assert (list(every.outputs), list(one.outputs)) == (["z", "y"], ["y"])
    assert one.outputs["y"].flags.c_contiguous


@pytest.mark.parametrize(
    ("array", "elements"),
    [
        ("np.array([[b'a\\0', 'é', 1]], dtype=object)", [[b"a\0", "é".encode(), b"1"]]),
        ("np.array([b'a', b'bcd'])", [b"a", b"bcd"]),
        ("np.array(['é'])", ["é".encode()]),
        ("np.array('a', dtype=object)", b"a"),
        ("np.empty((0, 2), dtype=object)", []),
    ],
)
def test_strings_of_every_kind_leave_as_bytes(load, array, elements):
    model = load(returning(f"[pb.InferenceResponse([pb.Tensor('y', {array})])]"))
    output = model.execute([request()])[0].outputs["y"]
    assert (output.dtype, output.tolist()) == (object, elements)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "execute returned None"),
        ("[None, None]", "execute returned None"),
        (f"[{ECHO}]", "returned 1 for 2"),
        (f"({ECHO}, {ECHO})", "must return a list, not tuple"),
        ("[1, 2]", "InferenceResponse objects, not int"),
        ("pb.InferenceResponse([None])", "must hold Tensor objects, not NoneType"),
        ("pb.Tensor('y', [1])", "'y' must be a NumPy array, not list"),
        ("pb.Tensor('y', np.ones(1, complex))", "'y' cannot have the type complex128"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("pb.load_model('other')", "a model cannot load another"),
        ("[r.get_response_sender() for r in requests] and None", "decoupled models"),
        ("r.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)", "sequence models"),
    ],
)
def test_a_fault_fails_each_request_with_its_cause(load, expression, message):
    responses = load(returning(expression)).execute([request(), request()])
    assert [(r.code, message in r.error) for r in responses] == [(INTERNAL, True)] * 2


def test_an_exception_gives_the_client_its_message_and_the_log_its_traceback(load, server, folder):
    model = load(returning("open(pb.get_model_dir() + '/absent')"))
    message = "FileNotFoundError: [Errno 2] No such file or directory: 'm/3/absent'"
    assert model.execute([request()]) == [Response({}, INTERNAL, message)]
    [(level, text)] = server.logged
    assert level == "error" and f'File "{folder}/model.py", line 6' in text
    assert "cotenant_model" not in text


def test_a_response_sender_takes_one_response(load):
    model = load(f"""
        def execute(self, requests):
            for r in requests:
                for _ in range(int(r.inputs()[0].as_numpy()[0])):
                    r.get_response_sender().send({ECHO})
                r.get_response_sender().send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """)
    once, twice = model.execute([request(1), request(2)])
    assert (once.code, once.outputs["y"].tolist()) == (0, [1])
    assert twice.code == INTERNAL and "decoupled models" in twice.error


def test_a_timeout_is_not_among_the_models_own_parameters(load):
    model = load(said("r.request_id(), r.correlation_id(), r.flags(), r.timeout(), r.parameters()"))
    parameters = {"a": "é", "timeout": 9}
    [response] = model.execute([request(id="i", parameters=json.dumps(parameters))])
    assert response.error == repr(("i", 0, 0, 9, '{"a":"é"}'))


CALLS = """
def ask(value, model="double"):
    inputs = [pb.Tensor("x", np.array([value]))]
    return pb.InferenceRequest(model_name=model, requested_output_names=["y"], inputs=inputs)
async def later(value):
    return await asyncio.wait_for(ask(value).async_exec(), 60)
def join(responses):
    arrays = [pb.get_output_tensor_by_name(r, "y").as_numpy() for r in responses]
    return [pb.InferenceResponse([pb.Tensor("y", np.concatenate(arrays))])]
"""


def test_calls_that_are_gathered_reach_the_server_together(load, server):
    body = """
        async def execute(self, requests):
            first = await asyncio.gather(ask(1).async_exec(), later(2), asyncio.gather(later(3)))
            ask(9).async_exec()
            return join([first[0], first[1], *first[2], ask(4, b"double").exec()])
        """
    [response] = load(body, top=CALLS).execute([request()])
    assert response.outputs["y"].tolist() == [2, 4, 6, 8]
    assert [len(calls) for calls in server.calls] == [3, 1, 1]


def test_a_run_that_was_stopped_does_not_go_on_during_the_next(load, server):
    model = load("""
        def stop(self):
            raise KeyboardInterrupt
        async def execute(self, requests):
            if requests[0].request_id() == "stopped":
                asyncio.get_running_loop().call_soon(self.stop)
            for _ in range(3):
                await asyncio.sleep(0)
            pb.Logger.log_info(requests[0].request_id())
            return [pb.InferenceResponse()]
        """)
    assert [model.execute([request(id=name)])[0].code for name in ("stopped", "next")] == [13, 0]
    assert [text.partition(":")[0] for _, text in server.logged] == [
        "execute was stopped here",
        "next",
    ]


def test_a_plain_execute_may_run_a_loop_of_its_own(load):
    model = load(returning("join([asyncio.run(later(5)), *ask(6).exec(decoupled=True)])"), CALLS)
    assert model.execute([request()])[0].outputs["y"].tolist() == [10, 12]


def test_a_failed_call_is_a_response_with_an_error(load):
    ready = "pb.is_model_ready('double'), pb.is_model_ready('absent')"
    model = load(said(f"ask(1, 'absent').exec().error().message(), {ready}"), CALLS)
    assert model.execute([request()])[0].error == repr(("no such model", True, False))


def completing(statement):
    return f"""
        @staticmethod
        def auto_complete_config(config):
            {statement}
            return config
        def initialize(self, args):
            pb.Logger.log_warn(args["model_config"])
        def execute(self, requests): ...
        """


def test_initialize_sees_the_completed_configuration_with_its_defaults(load, server):
    added = "{'name': 'w', 'data_type': 'TYPE_INT8', 'dims': (-1,)}"
    model = load(completing(f"config.add_input({added}); config.set_max_batch_size(4)"))
    assert server.logged[0][0] == "warning" and json.loads(server.logged[0][1]) == model.config
    tensor = pb_utils.get_input_config_by_name(model.config, "w")
    assert (model.config["max_batch_size"], tensor["dims"], tensor["optional"]) == (4, [-1], False)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("config.set_max_batch_size(2)", "max_batch_size 8"),
        ("config.add_input(dict(name='x', data_type='TYPE_INT8', dims=[1]))", "TYPE_FP32"),
        ("config.add_output(dict(name='y', data_type='TYPE_FP32', dims=[2]))", r"dims \[1\]"),
        ("config.add_output(dict(name='w', dims=[2]))", "output 'w' has no 'data_type'"),
        ("config.set_model_transaction_policy({'decoupled': True})", "decoupled models"),
        ("config = None", "must return the ModelConfig"),
        ("import absent", "failed at model.py:7: ModuleNotFoundError.*COTENANT_PYTHON"),
        ("1 +", "its import failed at model.py:7: SyntaxError"),
    ],
)
def test_a_model_that_cannot_start_is_refused_with_the_cause(load, statement, message):
    with pytest.raises(Refusal, match=message):
        load(completing(statement), max_batch_size=8)


def test_a_fault_in_a_module_beside_the_model_is_placed_there(load, folder):
    (folder / "unfinished.py").write_text("\nprint(")
    with pytest.raises(Refusal, match="its import failed at unfinished.py:2: SyntaxError"):
        load("pass", top="import unfinished")


def test_a_failing_finalize_is_only_logged(load, server):
    load("def execute(self, requests): ...\ndef finalize(self): 1 / 0").finalize()
    assert "ZeroDivisionError" in server.logged[0][1]


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "bool", "bfloat16"])
def test_dlpack_shares_memory_with_pytorch(dtype):
    import torch

    original = torch.tensor([[1, 0, 1]]).to(getattr(torch, dtype))
    for source in (original, torch.utils.dlpack.to_dlpack(original)):
        tensor = pb_utils.Tensor.from_dlpack("t", source)
        assert tensor.shape() == [1, 3]
        for back in (torch.from_dlpack(tensor), torch.from_dlpack(tensor.to_dlpack())):
            assert back.dtype == original.dtype and torch.equal(back, original)
    array = np.zeros(2, np.float32)
    torch.from_dlpack(pb_utils.Tensor("t", array).to_dlpack())[0] = 5
    assert array[0] == 5


def test_bytes_survive_their_wire_form():
    wire = pb_utils.serialize_byte_tensor(np.array([b"a\0", "", "é"], dtype=object))
    assert wire == b"\2\0\0\0a\0\0\0\0\0\2\0\0\0\xc3\xa9"
    assert pb_utils.deserialize_bytes_tensor(wire).tolist() == [b"a\0", b"", "é".encode()]


def test_metrics_keep_their_values():
    family = pb_utils.MetricFamily(name="n", description="d", kind=pb_utils.MetricFamily.COUNTER)
    family.Metric(labels={"a": "1"}).increment(2)
    assert [family.Metric(labels={"a": a}).value() for a in "12"] == [2, 0]
    with pytest.raises(pb_utils.TritonModelException, match="COUNTER"):
        family.Metric().set(1)

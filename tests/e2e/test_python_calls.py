"""Python models that call other models, on a server of one core and one stream."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
from python_models import add_python, code
from serving import ONE_CORE, ONE_STREAM, post, tensor
from tiny_models import TEXTS

from harness.product import Server, cotenant, wait_until
from harness.repositories import add_model, parameters

# It does as its input says, and replies with what came of that.
RELAY = """
    import asyncio
    order = json.loads(get(request, "order").item())
    if "mark" in order:
        Path(order["mark"] + ".new").write_text(str(os.getpid()))
        Path(order["mark"] + ".new").rename(order["mark"])
    while "hold" in order and not Path(order["hold"]).exists():
        time.sleep(0.01)
    time.sleep(order.get("sleep", 0))
    if "exit" in order:
        os._exit(3)
    if "fail" in order:
        raise ValueError(order["fail"])

    async def together(calls):
        return await asyncio.gather(*(self.call(**call) for call in calls))

    said = [pb_utils.is_model_ready(name) for name in order.get("ready", [])]
    for calls in order.get("rounds", []):
        said += asyncio.run(together(calls))
    if "echo" in order:
        said = [request.request_id(), json.loads(request.parameters())]
    return reply(said=np.array([json.dumps(said)], object))
"""
CALL = """
    async def call(self, model, order, **options):
        if isinstance(order, dict):
            given = pb_utils.Tensor("order", np.array([json.dumps(order)], object))
        else:
            given = pb_utils.Tensor("x", np.array([order], np.float32))
        call = pb_utils.InferenceRequest(model_name=model, inputs=[given], **options)
        response = await call.async_exec()
        if response.has_error():
            return response.error().message()
        output = response.output_tensors()[0].as_numpy()
        return json.loads(output[0]) if isinstance(order, dict) else output[0].tolist()
"""
TENSORS = """
    input { name: "order" data_type: TYPE_STRING dims: 1 }
    output { name: "said" data_type: TYPE_STRING dims: 1 }
"""
TAKES_TIMEOUTS = """dynamic_batching { default_queue_policy {
    default_timeout_microseconds: 100000000 allow_timeout_override: true } }"""
AROUND_B = f"""platform: "ensemble" {TENSORS}
    ensemble_scheduling {{ step {{ model_name: "b" model_version: -1
      input_map {{ key: "order" value: "order" }}
      output_map {{ key: "said" value: "said" }} }} }}"""

FORWARD = """
    call = pb_utils.InferenceRequest(model_name="ragged", inputs=request.inputs(),
                                     requested_output_names=["y"])
    return call.exec()
"""

ROW, DOUBLED = [1, 2, 3, 4], [2, 4, 6, 8]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    add_python(repository, "a", RELAY, TENSORS, CALL)
    add_python(repository, "b", RELAY, TENSORS + TAKES_TIMEOUTS, CALL)
    add_python(repository, "hasty", RELAY, TENSORS + parameters(max_run_ms=2000), CALL)
    add_model(repository, "around_b", config=AROUND_B)
    add_model(repository, "double", TEXTS["double"])
    config = {"devices": ONE_CORE, "planning": ONE_STREAM}
    arguments = ["--model-repository", repository]
    with Server(tmp_path_factory.mktemp("server"), config, arguments) as started:
        yield started


def call(model, order, **options):
    return {"model": model, "order": order, **options}


def chain(*models, last):
    """The order that leads through those models, and gives `last` to the last of them."""
    for model in reversed(models):
        last = {"rounds": [[call(model, last)]]}
    return last


def order_tensor(order):
    return tensor("order", [json.dumps(order, default=str)], datatype="BYTES")


def ask(server, model, order):
    status, reply = post(server, model, order_tensor(order))
    assert status == 200, reply
    return json.loads(reply["outputs"][0]["data"][0])


def served(server, model):
    [statistics] = json.loads(server.request(f"/v2/models/{model}/stats")[2])["model_stats"]
    return statistics["inference_stats"]["success"]["count"]


def test_many_callers_get_through_chains_and_ensembles(server):
    routes = [
        ["a", "b", "hasty"],
        ["a", "around_b", "hasty"],
        ["around_b", "hasty"],
        ["b"],
        ["a"],
    ] * 40

    def follow(number):
        first, *rest = routes[number]
        expected = [2 * number] * 4
        for _ in routes[number]:
            expected = [expected]
        return ask(server, first, chain(*rest, "double", last=[number] * 4)) == expected

    before = served(server, "double")
    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(follow, range(len(routes))))
    assert served(server, "double") - before == len(routes)


def test_a_call_has_a_version_an_id_parameters_and_a_timeout(server):
    calls = [
        call("b", {"sleep": 0.1, "echo": 1}, request_id="mine", parameters={"n": 3}),
        call("b", {}, timeout=1000),
        call("double", ROW, model_version=1),
        call("double", ROW, model_version=2),
    ]
    echo, expired, first, second = ask(server, "a", {"rounds": [calls]})
    assert (echo, first) == (["mine", {"n": 3}], DOUBLED)
    assert "Request timeout expired" in expired
    assert "Model 'double' is not ready" in second


@pytest.mark.parametrize("way_back", [["a"], ["b", "a"], ["around_b", "a"], ["b", "around_b"]])
def test_a_cycle_is_an_error_for_its_last_call(server, way_back):
    said = ask(server, "a", chain(*way_back, last={}))
    for _ in way_back:
        [said] = said
    assert "would deadlock" in said


def test_models_that_call_each_other_for_different_requests_both_go_on(server):
    def cross(number):
        one, other = ("a", "b") if number % 2 else ("b", "a")
        return ask(server, one, {"rounds": [[call("double", ROW)], [call(other, {})]]})[1]

    with ThreadPoolExecutor(8) as pool:
        said = list(pool.map(cross, range(40)))
    assert all(each == [] or "would deadlock" in each for each in said)
    assert [] in said


def test_a_callees_fault_comes_back_as_its_response(server):
    calls = [call("nobody", ROW), call("double", [1]), call("b", {"fail": "as ordered"})]
    order = {"ready": ["b", "around_b", "nobody"], "rounds": [calls, [call("b", {"exit": 1})]]}
    *ready, missing, refused, failed, crashed = ask(server, "a", order)
    assert ready == [True, True, False]
    assert "Failed for execute the inference request. Model 'nobody' is not ready." in missing
    assert "input 'x': shape is [1, 1]" in refused
    assert "ValueError: as ordered" in failed
    assert "model 'b' failed twice on this request" in crashed
    assert ask(server, "a", chain("b", last={})) == [[]]


def test_a_callee_may_be_unloaded_and_loaded_under_its_callers(server):
    order = {"rounds": [[call("double", ROW)]] * 50}
    with ThreadPoolExecutor(3) as pool:
        for change, last in [("unload", "is not ready"), ("load", str(list(map(float, DOUBLED))))]:
            callers = [pool.submit(ask, server, model, order) for model in ["a", "b", "a"]]
            assert server.request(f"/v2/repository/models/double/{change}", b"{}")[0] == 200
            for caller in callers:
                assert all(each == DOUBLED or "is not ready" in each for each in caller.result())
            assert last in str(ask(server, "a", order)[0])


def test_a_callee_is_stopped_when_its_caller_runs_out_of_time(server, tmp_path):
    order = chain("b", last={"hold": tmp_path / "never"})
    status, reply = post(server, "hasty", order_tensor(order))
    assert status == 500 and "max_run_ms" in reply["error"]
    assert ask(server, "hasty", chain("b", last={})) == [[]]


def test_a_callee_is_stopped_when_the_client_leaves(server, tmp_path):
    order = chain("b", last={"mark": tmp_path / "began", "hold": tmp_path / "never"})
    body = json.dumps({"inputs": [order_tensor(order)]})
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port)) as client:
        head = f"POST /v2/models/a/infer HTTP/1.1\r\nHost: {address.netloc}\r\n"
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until((tmp_path / "began").exists, "the callee to begin")
    assert ask(server, "a", chain("b", last={})) == [[]]


def test_a_caller_that_dies_while_it_waits_is_run_again(server, tmp_path):
    caller, began, go = (tmp_path / name for name in ["caller", "began", "go"])
    order = {"mark": caller, **chain("b", last={"mark": began, "hold": go})}
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask, server, "a", order)
        wait_until(began.exists, "the callee to begin")
        os.kill(first := int(caller.read_text()), signal.SIGKILL)
        wait_until(lambda: int(caller.read_text()) != first, "the caller to run again")
        go.touch()
        assert answer.result() == [[]]


# This ends the server.
def test_a_drain_lets_a_caller_make_its_calls(server, tmp_path):
    began, go = tmp_path / "began", tmp_path / "go"
    rounds = [[call("b", {"mark": began, "hold": go})], [call("double", ROW)]]
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask, server, "a", {"rounds": rounds})
        wait_until(began.exists, "the callee to begin")
        server.process.terminate()
        wait_until(lambda: "stopping" in server.log.read_text(), "the drain to begin")
        go.touch()
        assert answer.result() == [[], DOUBLED]
    assert server.process.wait(30) == 0


def test_a_caller_with_samples_loads_before_its_callee_and_its_calls_are_charged(serve, tmp_path):
    (tmp_path / "forward.py").write_text(code(FORWARD))
    (tmp_path / "samples.json").write_text('{"data": [{"x": {"content": [1], "shape": [1, 1]}}]}')
    x, y = ({"name": name, "datatype": "FP32", "shape": [-1, -1]} for name in "xy")
    forward = {
        "name": "forward",
        "path": tmp_path / "forward.py",
        "inputs": [x],
        "outputs": [y],
        "sample_inputs": tmp_path / "samples.json",
        "slo_ms": 1000,
        "rate": 10,
    }
    server = serve(forward, "ragged", devices=ONE_CORE, server={"memory_budget": "4M"})
    assert "forward: it calls other models" in server.log.read_text()
    assert (server.infer("forward", {"x": np.ones((2, 1 << 16), np.float32)})["y"] == 2).all()
    with pytest.raises(RuntimeError, match="server.memory_budget"):
        server.infer("forward", {"x": np.ones((10, 1 << 16), np.float32)})
    assert served(server, "ragged") == 1
    alone = tmp_path / "alone.yaml"
    alone.write_text(json.dumps({"models": [forward], "devices": ONE_CORE}, default=str))
    done = cotenant("profile", alone, "-o", tmp_path / "profiles.csv")
    assert done.returncode == 0 and "forward: its profile is a guess" in done.stderr
    assert "\nforward," in (tmp_path / "profiles.csv").read_text()

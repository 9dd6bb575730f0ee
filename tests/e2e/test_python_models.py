"""Python models in repositories and in configuration files, checked and served."""

import csv
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from python_models import OBEDIENT, OBEDIENT_ENSEMBLE, OBEDIENT_TENSORS, add_python, code
from serving import ONE_CORE, post, tensor
from tiny_models import TEXTS

from harness.product import Server, cotenant, wait_until
from harness.repositories import add_model, parameters

X_TO_Y = """
    input { name: "x" data_type: TYPE_FP32 dims: -1 }
    output { name: "y" data_type: TYPE_FP32 dims: -1 }
"""
X, Y = ({"name": name, "datatype": "FP32", "shape": [-1]} for name in "xy")

COMPLETING = """
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "text", "data_type": "TYPE_STRING", "dims": [1]})
        config.add_output({"name": "x", "data_type": "TYPE_FP32", "dims": [4]})
        config.set_max_batch_size(4)
        config.set_dynamic_batching()
        return config
"""
PARSE = """
    rows = [json.loads(text)["row"] for text in get(request, "text")[:, 0]]
    return reply(x=np.array(rows, np.float32))
"""

# It notes each request, and holds its stream for as long as there is a file `hold`.
POSITIVES = """
    here = Path(__file__).parent
    if request.request_id():
        with open(here / "seen.txt", "a") as seen:
            print(request.request_id(), together, file=seen)
    while (here / ".hold").exists():
        time.sleep(0.01)
    x = get(request, "x")
    if not (x > 0).any():
        return pb_utils.InferenceResponse(error=pb_utils.TritonError("nothing is positive"))
    if not request.request_id():
        raise ValueError("no id")
    return reply(y=x[x > 0][None])
"""
RAGGED = """max_batch_size: 8 dynamic_batching {}
    input { name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }
    output { name: "y" data_type: TYPE_FP32 dims: -1 }"""

SCALARS = """max_batch_size: 4
    input { name: "x" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
    input { name: "up" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } optional: true }
    output { name: "y" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
    model_warmup { name: "w" batch_size: 1
      inputs { key: "x" value { data_type: TYPE_FP32 dims: 1 zero_data: true } } }"""
ADD_SCALARS = """
    x, up = get(request, "x"), get(request, "up")
    assert x.ndim == 1
    return reply({"calls": self.calls}, y=x + (1 if up is None else up))
"""

SCALE = """
    import helper
    here = Path(__file__).parent
    with open(here / "log.txt", "a") as log:
        print("ran", file=log)
    if request.request_id() == "":
        raise ValueError("no id")
    y = get(request, "x") * helper.FACTOR + float((here / "offset.txt").read_text())
    return reply({"pid": os.getpid(), "parent": os.getppid()}, y=y)
"""


def add_scale(repository):
    folder = add_python(repository, "scale", SCALE, X_TO_Y) / "1"
    (folder / "helper.py").write_text("FACTOR = 2")
    (folder / "offset.txt").write_text("0")
    (folder / "log.txt").write_text("from an earlier server\n")
    return folder


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    add_python(folder, "obedient", OBEDIENT, OBEDIENT_TENSORS + parameters(precision="int8"))
    add_model(folder, "wrapped", config=OBEDIENT_ENSEMBLE)
    add_python(folder, "parse", PARSE, methods=COMPLETING)
    add_model(folder, "double", TEXTS["double"])
    steps = """platform: "ensemble" max_batch_size: 4
        input { name: "text" data_type: TYPE_STRING dims: 1 }
        output { name: "y" data_type: TYPE_FP32 dims: 4 }
        ensemble_scheduling { step [
          { model_name: "parse" model_version: -1
            input_map { key: "text" value: "text" } output_map { key: "x" value: "t" } },
          { model_name: "double" model_version: -1
            input_map { key: "x" value: "t" } output_map { key: "y" value: "y" } } ] }"""
    add_model(folder, "both", config=steps)
    add_python(folder, "positives", POSITIVES, 'backend: "python"' + RAGGED)
    add_python(folder, "scalars", ADD_SCALARS, SCALARS)
    add_scale(folder)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, repository):
    config = {"devices": ONE_CORE, "planning": {"replan": False}}
    arguments = ["--model-repository", repository]
    with Server(tmp_path_factory.mktemp("server"), config, arguments) as started:
        started.log_of_start = started.log.read_text()
        yield started


def order(server, word, model="obedient", **fields):
    return post(server, model, tensor("order", [word], datatype="BYTES"), **fields)


def outputs(answer):
    status, reply = answer
    assert status == 200, reply
    return {each["name"]: (each["shape"], each["data"]) for each in reply["outputs"]}


def scaled(server):
    """The reply's one number, and its parameters."""
    answer = post(server, "scale", tensor("x", [1]), id="a")
    return outputs(answer)["y"][1][0], answer[1]["parameters"]


def load(server, model, config=None):
    body = {"parameters": {"config": json.dumps(config)}} if config else {}
    status, _, reply = server.request(
        f"/v2/repository/models/{model}/load", json.dumps(body).encode()
    )
    return status, reply.decode()


def test_made_up_inputs_alarm_nobody_and_never_reach_a_process_that_serves(server):
    assert "obedient: made-up inputs do not suit it" in server.log_of_start
    for word in ("Traceback", "ValueError", "ignoring"):
        assert word not in server.log_of_start
    assert outputs(order(server, "count")) == {"number": ([1], [1])}


def test_an_exception_gives_the_client_its_message_and_the_log_its_traceback(server):
    assert order(server, "dance") == (500, {"error": "ValueError: there is no order dance"})
    wait_until(lambda: "in answer" in server.log.read_text(), "the traceback")
    assert order(server, "NOT_FOUND", "wrapped") == (
        404,
        {"error": "in ensemble 'wrapped', as ordered"},
    )


@pytest.mark.parametrize("model", ["obedient", "wrapped"])
def test_outputs_are_as_the_model_gave_them(server, model):
    loose = {"number": ([2, 3], [0, 1, 2, 3, 4, 5])}
    assert outputs(order(server, "loose", model)) == loose
    asked = [{"name": "said", "parameters": {"classification": 1}}, {"name": "number"}]
    assert outputs(order(server, "loose", model, outputs=asked)) == loose
    assert outputs(order(server, "loose", model, outputs=[{"name": "said"}])) == {}


def test_a_completed_configuration_describes_the_model_and_wires_its_ensemble(server):
    config = json.loads(server.request("/v2/models/parse/config")[2])
    assert (config["backend"], config["max_batch_size"]) == ("python", 4)
    assert "dynamic_batching" in config
    metadata = json.loads(server.request("/v2/models/parse")[2])
    assert metadata["inputs"] == [{"name": "text", "datatype": "BYTES", "shape": [-1, 1]}]

    def send(model, *rows):
        texts = [[json.dumps({"row": row})] for row in rows]
        return post(server, model, tensor("text", texts, datatype="BYTES"))

    assert outputs(send("both", [1, 2, 3, 4])) == {"y": ([1, 4], [2, 4, 6, 8])}
    assert send("parse", *[[0] * 4] * 5)[0] == 400
    status, reply = send("both", [1, 2, 3])
    assert status == 400 and "model 'double': input 'x'" in reply["error"]


def test_reshape_optional_inputs_and_warm_up(server):
    answer = post(server, "scalars", tensor("x", [[1], [2]]))
    assert outputs(answer) == {"y": ([2, 1], [2, 3])}
    assert answer[1]["parameters"] == {"calls": 2}
    answer = post(server, "scalars", tensor("x", [[1]]), tensor("up", [[5]]))
    assert outputs(answer) == {"y": ([1, 1], [6])}


def test_a_batch_is_a_list_of_requests_that_each_run_once(server, repository):
    hold, seen = (repository / "positives/1" / name for name in (".hold", "seen.txt"))
    hold.touch()
    with ThreadPoolExecutor(4) as pool:

        def send(name, row):
            return pool.submit(post, server, "positives", tensor("x", [row]), id=name)

        try:
            send("first", [1])
            wait_until(seen.exists, "the first request to run")
            answers = [send("a", [1, -2, 3]), send("b", [-1]), send("c", [-4, 5])]
            wait_until(lambda: server.metric("queued_requests") == 3, "the others to wait")
        finally:
            hold.unlink()
    assert outputs(answers[0].result()) == {"y": ([1, 2], [1, 3])}
    assert answers[1].result() == (500, {"error": "nothing is positive"})
    assert outputs(answers[2].result()) == {"y": ([1, 1], [5])}
    assert sorted(seen.read_text().splitlines()) == ["a 3", "b 3", "c 3", "first 1"]


def test_a_restart_runs_the_code_that_was_loaded_and_a_load_the_new(server, repository):
    folder = repository / "scale/1"
    number, first = scaled(server)
    assert number == 2
    assert load(server, "scale")[0] == 200
    assert scaled(server) == (2, first)

    (folder / "helper.py").unlink()
    (folder / "model.py").write_text("raise SystemExit")
    os.kill(first["pid"], signal.SIGKILL)
    number, second = scaled(server)
    assert number == 2 and second != first

    add_scale(repository)
    (folder / "helper.py").write_text("FACTOR = 3")
    assert load(server, "scale")[0] == 200
    assert scaled(server)[0] == 3
    assert server.request("/v2/repository/models/scale/unload", b"{}")[0] == 200
    assert post(server, "scale", tensor("x", [1]))[0] == 404


def test_a_load_request_cannot_choose_code(server, repository, tmp_path):
    (repository / "double/1/model.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    status, reply = load(server, "double", {"backend": "python"})
    assert status == 400 and "a request cannot choose" in reply
    assert not (tmp_path / "ran").exists()
    shown = json.loads(server.request("/v2/models/parse/config")[2])
    assert load(server, "parse", shown) == (200, "{}")


def test_polling_follows_the_owners_files_and_not_the_models_own(tmp_path):
    folder = add_scale(tmp_path / "models")
    arguments = ["--model-repository", tmp_path / "models", "--model-control-mode", "poll"]
    arguments += ["--repository-poll-secs", 1]
    with Server(tmp_path, {"devices": ONE_CORE}, arguments) as server:
        first = scaled(server)
        add_model(tmp_path / "new", "double", TEXTS["double"]).rename(tmp_path / "models/double")
        wait_until(lambda: server.request("/v2/models/double/ready")[0] == 200, "a poll")
        assert server.log.read_text().count("scale: not batched") == 1
        assert scaled(server) == first
        (folder / "offset.txt").write_text("10")
        wait_until(lambda: scaled(server)[1] != first[1], "a new process")
    assert not list(folder.rglob("__pycache__"))


def test_a_file_is_profiled_planned_and_served_in_a_pipeline(tmp_path):
    answer = """
        given = json.loads(self.args["model_config"])["parameters"]
        return reply(y=get(request, "x") + float(given["step"]["string_value"]))
    """
    (tmp_path / "add.py").write_text(code(answer))
    model = {"name": "add", "path": "add.py", "inputs": [X], "outputs": [Y], "max_batch": 2}
    stages = [{"model": "add"}, {"model": "add", "name": "again", "inputs": {"x": "add/y"}}]
    config = {
        "devices": ONE_CORE,
        "models": [{**model, "parameters": {"step": 0.5, "unused": ""}}],
        "pipelines": [{"name": "twice", "slo_ms": 1000, "rate": 1, "stages": stages}],
        "profiles": "profiles.csv",
    }
    (tmp_path / "cotenant.yaml").write_text(json.dumps(config))
    result = cotenant("profile", tmp_path / "cotenant.yaml", "-o", tmp_path / "profiles.csv")
    assert result.returncode == 0, result.stderr
    lines = (tmp_path / "profiles.csv").read_text().splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    assert {row["batch"] for row in rows} == {"1", "2"}
    assert cotenant("plan", tmp_path / "cotenant.yaml").returncode == 0
    with Server(tmp_path, config) as server:
        assert outputs(post(server, "twice", tensor("x", [1, 2, 3]))) == {"y": ([3], [2, 3, 4])}


def test_a_model_that_waits_may_have_its_instances_on_one_core(tmp_path):
    answer = """
        time.sleep(0.05)
        while request.request_id() and len(list(Path(__file__).parent.glob(".in-*"))) < 3:
            Path(__file__).with_name(f".in-{os.getpid()}").touch()
            time.sleep(0.01)
        return reply(y=get(request, "x"))
    """
    settings = parameters(slo_ms=1000, rate=25, max_run_ms=10_000)
    add_python(tmp_path / "models", "m", answer, X_TO_Y + "instance_group { count: 3 }" + settings)
    config = {"devices": ONE_CORE, "planning": {"replan": False}}
    arguments = ["--model-repository", tmp_path / "models"]
    with Server(tmp_path, config, arguments) as server, ThreadPoolExecutor(3) as pool:
        assert "as 3 streams" in server.log.read_text()
        answers = pool.map(lambda id: post(server, "m", tensor("x", [1]), id=id), "abc")
        assert [status for status, _ in answers] == [200] * 3


def test_a_cached_profile_is_one_interpreters(tmp_path):
    (tmp_path / "m.py").write_text(code('return reply(y=get(request, "x"))'))
    model = {"name": "m", "path": tmp_path / "m.py", "inputs": [X], "outputs": [Y]}
    config = {"devices": ONE_CORE, "models": [model]}
    logs = []
    for name in "aab":
        python = tmp_path / name / "python3"
        if not python.exists():
            python.parent.mkdir()
            python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"')
            python.chmod(0o755)
        path = f"{python.parent}:{os.environ['PATH']}"
        with Server(
            tmp_path, config, env={**os.environ, "PATH": path, "COTENANT_PYTHON": "python3"}
        ) as server:
            logs.append(server.log.read_text())
    if "other programs" in logs[0]:
        pytest.skip("a busy machine's profile is not cached")
    assert ["cached profile" in log for log in logs] == [False, True, False]


def test_check_says_how_each_is_batched_or_why_it_is_refused(tmp_path):
    add_python(tmp_path, "listed", "raise KeyError", RAGGED)
    add_python(tmp_path, "dying", "os._exit(1)", "max_batch_size: 8" + X_TO_Y)
    add_python(tmp_path, "bare", "pass")
    add_python(tmp_path, "untyped", "pass", X_TO_Y.replace("data_type: TYPE_FP32", ""))
    add_python(tmp_path, "decoupled", "pass", "model_transaction_policy { decoupled: true }")
    add_python(tmp_path, "sequence", "pass", "sequence_batching {}")
    add_python(tmp_path, "remote", "pass", parameters(upstream="http://127.0.0.1:9"))
    models = json.loads(cotenant("check", tmp_path, "--json").stdout)["models"]
    for name, status, words in [
        ("listed", "native", "batched: its configuration asks"),
        ("dying", "native", "not batched: it is Python code"),
        ("remote", "forwarded", "to http://127.0.0.1:9"),
    ]:
        assert models[name]["status"] == status and models[name]["detail"].startswith(words)
    for name, words in [
        ("bare", "List each `input` and `output` in config.pbtxt, or give its class"),
        ("untyped", "input 'x' needs a data type"),
        ("decoupled", "config.pbtxt:1: decoupled: "),
        ("sequence", "config.pbtxt:1: sequence_batching: "),
    ]:
        assert models[name]["status"] == "refused" and words in models[name]["detail"]

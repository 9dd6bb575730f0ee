"""`cotenant load` and `cotenant status`."""

import csv
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.product import COTENANT, cotenant, cotenant_json


class OtherServer(BaseHTTPRequestHandler):
    """A server of the plain protocol, with no extensions, that is slow to answer."""

    protocol_version = "HTTP/1.1"

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        inputs = [{"name": "x", "datatype": "INT32", "shape": [-1, 2]}]
        pages = {
            "/api/v2": {"name": "other", "extensions": []},
            "/api/v2/models/m": {"inputs": inputs},
        }
        self.reply(200 if self.path in pages else 404, pages.get(self.path, {"error": "unknown"}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.headers["Authorization"], body["inputs"][0]["data"]))
        time.sleep(0.3)
        self.reply(*((500, {"error": "odd"}) if body["inputs"][0]["data"] == [9, 9] else (200, {})))

    def log_message(self, *_):
        pass


@pytest.fixture
def other():
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherServer) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/api"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_load_is_open_loop_and_sends_the_users_inputs_and_headers(other, tmp_path):
    (tmp_path / "in.json").write_text('{"data": [{"x": [1, 2]}, {"x": [9, 9]}]}')
    (tmp_path / "t.txt").write_text("".join(f"{100 + i / 50}\n" for i in range(20)))
    arguments = ["--trace", tmp_path / "t.txt", "--input-data", tmp_path / "in.json"]
    arguments += ["-H", "Authorization: Bearer t", "--log", tmp_path / "log.csv"]
    result = cotenant_json("load", "--url", other.url, "--model", "m", *arguments)["models"]["m"]
    assert (result["requests"], result["errors"], result["attainment"]) == (20, 10, 0.5)
    # Sent one after another, the last would wait six seconds.
    assert 300 <= result["mean_ms"] <= result["p99_ms"] * 1.01 < 2000
    assert sorted(other.seen) == [("Bearer t", [1, 2])] * 10 + [("Bearer t", [9, 9])] * 10
    with open(tmp_path / "log.csv") as log:
        due = sorted(float(row["due_s"]) for row in csv.DictReader(log))
    assert due == pytest.approx([i / 50 for i in range(20)], abs=1e-4)


def test_load_sends_every_sample_as_often_in_a_shuffled_order(other, tmp_path):
    samples = [[rows, 0] * rows for rows in range(1, 9)]
    entries = [{"x": {"content": data, "shape": [len(data) // 2, 2]}} for data in samples]
    (tmp_path / "in.json").write_text(json.dumps({"data": entries}))
    (tmp_path / "t.txt").write_text("".join(f"{100 + i / 50}\n" for i in range(24)))
    arguments = ["--trace", tmp_path / "t.txt", "--input-data", tmp_path / "in.json"]
    cotenant_json("load", "--url", other.url, "--model", "m", *arguments)
    sent = [data for _, data in other.seen]
    assert sorted(sent) == sorted(samples * 3)
    # In the file's order, 21 of them would follow the one with a row fewer.
    assert sum(b[0] == a[0] + 1 for a, b in zip(sent, sent[1:], strict=False)) < 10


def test_load_and_simulate_replay_what_load_logged(serve, tmp_path):
    server = serve("double", "negate")
    log = tmp_path / "log.csv"
    load = ["load", "--url", server.url, "--model", "double", "--model", "negate"]

    def counts(*arguments):
        return [model["requests"] for model in cotenant_json(*arguments)["models"].values()]

    sent = counts(*load, "--rate", 40, "--rate", 200, "--seconds", 0.4, "--log", log)
    assert counts(*load, "--trace", log) == sent and 0 < sent[0] < sent[1]
    assert "its own input" in cotenant(*load, "--trace", log, "--log", log).stderr
    (tmp_path / "p.csv").write_text("model,units,batch,latency_ms\nnegate,1,1,1\n")
    (tmp_path / "c.yaml").write_text(
        "devices: [{kind: modelled, units: 1}]\nprofiles: p.csv\n"
        "models: [{name: negate, slo_ms: 100, arrivals: log.csv}]"
    )
    assert counts("simulate", tmp_path / "c.yaml") == sent[1:]


def test_steps_change_the_rate_and_a_seed_repeats_them(serve, tmp_path):
    server = serve({"name": "double", "slo_ms": 0.0001})
    runs = []
    for _ in range(2):
        arguments = [
            "--model",
            "double",
            "--steps",
            "40:0.5,0:0.2,400:0.5",
            "--log",
            tmp_path / "log",
        ]
        result = cotenant_json("load", "--url", server.url, *arguments)["models"]["double"]
        assert (result["slo_ms"], result["attainment"], result["errors"]) == (0.0001, 0, 0)
        with open(tmp_path / "log") as log:
            runs.append(sorted(float(row["due_s"]) for row in csv.DictReader(log)))
    assert runs[0] == runs[1]
    slow, none, fast = (
        sum(a <= t < b for t in runs[0]) for a, b in ((0, 0.5), (0.5, 0.7), (0.7, 1.2))
    )
    assert 5 < slow < 40 and none == 0 and 150 < fast < 250


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--model", "m"], "--rate"),
        (["--model", "m", "--rate", "0"], "--rate"),
        (["--model", "nothing", "--rate", "1"], "--model"),
        (["--model", "m", "--trace", "missing.csv"], "missing.csv"),
        (["--model", "m", "--rate", "1", "-H", "A: b\r\nC: d"], "--header"),
    ],
)
def test_bad_arguments_exit_2_before_any_request(other, arguments, named):
    result = cotenant("load", "--url", other.url, *arguments)
    assert (result.returncode, other.seen) == (2, []) and named in result.stderr


def test_status_shows_models_slices_and_jobs_and_outlives_its_server(serve, spawn, beat):
    server = serve({"name": "double", "slo_ms": 750})
    job = beat()
    spawn(server.run_command(*job.command, options=["--name", "trainer"]))
    job.wait_running()
    sent = cotenant_json(
        "load", "--url", server.url, "--model", "double", "--rate", 50, "--seconds", 0.5
    )
    status = cotenant_json("status", "--url", server.url)
    assert status["version"] == 1
    assert status["models"]["double"]["requests"] == sent["models"]["double"]["requests"]
    screen = cotenant("status", "--url", server.url).stdout
    assert all(
        word in screen for word in ("750", "within SLO", "cores", "trainer", "inference is idle")
    )

    watch = spawn(
        [COTENANT, "status", "--url", server.url, "--watch", "--interval", 0.05],
        stdout=subprocess.PIPE,
    )
    assert watch.stdout.readline().startswith("ready")
    server.stop()
    assert any("no answer" in line for line in watch.stdout)
    assert cotenant("status", "--url", server.url).returncode == 1

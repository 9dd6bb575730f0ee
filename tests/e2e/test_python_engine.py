"""The processes that Python models run in: where they run, what they count for, and their end."""

import json
import os
import signal
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fake_gpu import lives, uuid
from gpu_serving import CUDA, given_profiles, pinned_plan
from serving import CORES, ONE_CORE, needs_two_cores, post, tensor
from watching import parent_of

from harness.product import Server, cotenant, wait_until

PROBE = Path(__file__).with_name("probing_model.py")
ENV = os.environ | {"COTENANT_PYTHON": sys.executable}
OWN_NICE = os.getpriority(os.PRIO_PROCESS, 0)
PID = "result = os.getpid()"
NICE = "result = os.getpriority(os.PRIO_PROCESS, 0)"
# A program that leaves the interpreter's group and loses its parent, and a fork that stays.
START_CHILDREN = """
    import subprocess
    daemon = subprocess.check_output("setsid sleep 100 >/dev/null & echo $!", shell=True)
    if (fork := os.fork()) == 0:
        time.sleep(100)
    result = [os.getpid(), os.getppid(), int(daemon), fork]
"""
ECHO = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for name in ("BOOL", "UINT8", "FP16", "BF16", "STRING"):
            described = {"name": name, "data_type": "TYPE_" + name, "dims": [-1]}
            config.add_input(described | {"optional": True})
            config.add_output(described)
        config.set_max_batch_size(0)
        return config

    def execute(self, requests):
        return [pb_utils.InferenceResponse(request.inputs()) for request in requests]
"""


def probe(name="probe", **keys):
    return {"name": name, "path": PROBE, **keys}


def ask(server, code, model="probe"):
    parameters = {"run": textwrap.dedent(code)}
    return post(server, model, tensor("x", [1], datatype="UINT8"), parameters=parameters)


def run(server, code, model="probe"):
    status, reply = ask(server, code, model)
    assert status == 200, reply
    return json.loads(reply["outputs"][0]["data"][0])


def worker_of(server, model):
    return next(each for each in server.status()["workers"] if model in each["models"])


def change(server, action, model):
    assert server.request(f"/v2/repository/models/{model}/{action}", b"")[0] == 200


def wait_for_log(server, text):
    wait_until(lambda: text in server.log.read_text(), f"the log to have {text!r}")


def wait_for_end(pids):
    wait_until(lambda: not any(map(lives, pids)), f"{pids} to end", 10)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    (folder / "echo.py").write_text(ECHO)
    models = [probe(), probe("brief", max_run_ms=200), {"name": "echo", "path": folder / "echo.py"}]
    config = {
        "models": [model | {"slo_ms": 1000} for model in models],
        "devices": [{"kind": "cpu", "cores": CORES[-1:]}],
        "server": {"max_body": "256MiB"},
    }
    with Server(folder, config, env=ENV | {"OMP_NUM_THREADS": "7"}) as started:
        yield started


def test_each_model_has_a_worker_and_imports_of_its_own(server):
    run(server, "import sys; sys.marked = True")
    assert not run(server, "import sys; result = hasattr(sys, 'marked')", "brief")
    workers = server.status()["workers"]
    assert sorted(worker["models"] for worker in workers) == [["brief"], ["echo"], ["probe"]]
    assert parent_of(run(server, "result = os.getppid()")) == worker_of(server, "probe")["pid"]


def test_a_model_and_its_thread_pools_see_only_its_slice(server):
    cores, counts = run(
        server,
        """
        import onnx.parser, onnxruntime, threadpoolctl
        text = '<ir_version: 9, opset_import: ["": 19]> m (float x) => (float y) { y = Abs(x) }'
        session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
        threads = map(int, os.listdir("/proc/self/task"))
        counts = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        counts += [os.cpu_count(), session.get_session_options().intra_op_num_threads]
        result = [list(os.sched_getaffinity(thread)) for thread in threads], counts
        """,
    )
    assert all(each == CORES[-1:] for each in cores)
    assert len(counts) > 2 and set(counts) == {1}


def test_a_model_inherits_no_port_and_its_programs_no_channel(server):
    own, inherited = run(
        server,
        """
        import pathlib, subprocess
        def is_socket(number):
            return pathlib.Path(f"/proc/self/fd/{number}").is_socket()
        listed = subprocess.check_output(["ls", "/proc/self/fd"], close_fds=False, text=True)
        result = [number for number in range(1000) if is_socket(number)], listed.split()
        """,
        "brief",
    )
    assert own == [3, 4] and inherited == ["0", "1", "2", "3"]  # The last is the listing.


def test_its_memory_counts_as_its_workers_and_once_for_all_its_forks(server):
    before = worker_of(server, "probe")["memory_bytes"]
    fork = run(
        server,
        """
        held = np.ones(100 << 20, np.uint8)
        if (result := os.fork()) == 0:
            time.sleep(100)
        """,
    )
    assert 90 < (worker_of(server, "probe")["memory_bytes"] - before) >> 20 < 150
    assert run(server, f"del held; os.kill({fork}, 15); result = os.waitpid({fork}, 0)[1]") == 15
    scores = [Path(f"/proc/{pid}/oom_score_adj") for pid in (run(server, PID), server.process.pid)]
    assert int(scores[0].read_text()) == min(int(scores[1].read_text()) + 300, 1000)


def test_what_a_model_prints_reaches_the_log_as_text(server):
    run(
        server,
        r"""
        print("first\nsecond é")
        os.write(2, b"10%\r100%\n\x1b[2Jraw\n" + b"x" * 300000 + b"\n")
        pb_utils.Logger.log_warn("careful")
        """,
    )
    for line in ("info: probe: second é", "probe: 100%\n", "[2Jraw", "warning: probe: careful"):
        wait_for_log(server, line)
    assert "\x1b" not in server.log.read_text() and "10%" not in server.log.read_text()


@pytest.mark.parametrize(
    "given",
    [
        tensor("BOOL", [True, False, True], datatype="BOOL"),
        tensor("STRING", ["", "a\0", "é" * 50000], datatype="BYTES"),
        tensor("STRING", [], datatype="BYTES"),
        tensor("UINT8", [], datatype="UINT8"),
        tensor("FP16", [0.5, -2], datatype="FP16"),
        tensor("BF16", [0.5, -2], datatype="BF16"),
    ],
    ids=["bool", "bytes", "no-bytes", "empty", "fp16", "bf16"],
)
def test_tensors_come_back_as_they_went(server, given):
    status, reply = post(server, "echo", given, outputs=[{"name": given["name"]}])
    assert (status, reply.get("outputs")) == (200, [given]), reply


def test_a_large_tensor_comes_back_whole(server):
    given = np.random.default_rng(0).integers(0, 256, (100 << 20) + 1, np.uint8)
    assert np.array_equal(server.infer("echo", {"UINT8": given})["UINT8"], given)


def test_a_model_that_uses_pytorch_can_fork_and_terminate_children(server):
    code = """
        import torch
        result = [torch.get_num_threads()]
        if (child := os.fork()) == 0:
            time.sleep(100)
        os.kill(child, 15)
        result.append(os.waitpid(child, 0)[1])
        if (child := os.fork()) == 0:
            os._exit(0)
        result.append(os.waitpid(child, 0)[1])
    """
    assert run(server, code) == [1, signal.SIGTERM, 0]


def test_a_fork_that_returns_from_execute_does_not_answer(server):
    first = run(server, "result = os.fork()")
    assert first != 0 and run(server, f"result = os.waitpid({first}, 0)") == [first, 0]


def test_a_run_past_its_limit_is_stopped_and_its_interpreter_serves_on(server):
    pid = run(server, PID, "brief")
    status, reply = ask(server, "time.sleep(100)", "brief")
    assert status == 500 and "max_run_ms" in reply["error"]
    assert run(server, PID, "brief") == pid


def test_a_run_that_will_not_stop_costs_its_interpreter(server):
    pid = run(server, PID, "brief")
    status, reply = ask(server, "sum(range(10**15))", "brief")
    assert status == 500 and "max_run_ms" in reply["error"]
    assert run(server, PID, "brief") != pid
    wait_for_end([pid])


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "died of SIGSEGV"),
        ("os._exit(3)", "exited with status 3"),
        ("os.write(3, bytes(64))", "sent a malformed reply"),
    ],
    ids=["segfault", "exit", "nonsense"],
)
def test_a_crash_fails_its_request_with_the_cause_and_harms_no_other_model(server, code, cause):
    other = run(server, PID, "brief")
    pids = run(server, START_CHILDREN)
    status, reply = ask(server, code)
    assert status == 500 and f"Python interpreter, which {cause}" in reply["error"]
    wait_for_end(pids)
    assert run(server, PID) != pids[0] and run(server, PID, "brief") == other


def test_an_idle_interpreter_that_is_killed_is_replaced(server):
    worker = worker_of(server, "brief")["pid"]
    os.kill(run(server, PID, "brief"), signal.SIGKILL)
    wait_for_log(server, "lost its Python interpreter, which died of SIGKILL")
    wait_for_end([worker])
    assert run(server, "result = 1", "brief") == 1


def test_nothing_outlives_a_server_that_is_killed(serve):
    server = serve(probe(), env=ENV, devices=ONE_CORE)
    pids = run(server, START_CHILDREN)
    server.process.kill()
    wait_for_end(pids)


def test_a_signal_to_every_process_drains_and_then_finalizes(serve, tmp_path):
    server = serve(probe(), env=ENV, devices=ONE_CORE)
    pids = run(server, START_CHILDREN)
    started = tmp_path / "started"
    code = f"finalize_s = 1.2; open('{started}', 'w').close(); time.sleep(0.5); result = 7"
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(run, server, code)
        wait_until(started.exists, "the run to start")
        for pid in [*pids[:2], *server.pids()]:
            os.kill(pid, signal.SIGINT)
        assert reply.result() == 7
    assert server.process.wait(30) == 0
    assert f"finalized {pids[0]}" in server.log.read_text()
    wait_for_end(pids)


def add_to_repository(repository, name, **parameters):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "1" / "model.py").write_text(PROBE.read_text())
    lines = [
        f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'
        for key, value in parameters.items()
    ]
    (repository / name / "config.pbtxt").write_text("\n".join(['backend: "python"', *lines]))
    return ["--model-repository", repository, "--model-control-mode", "explicit"]


def test_an_interpreter_has_its_models_priority_level(serve, tmp_path):
    add_to_repository(tmp_path / "models", "tight", slo_ms=5)
    arguments = add_to_repository(tmp_path / "models", "probe")
    # Without this capability, a process cannot leave a low priority.
    prefix = ["setpriv", "--bounding-set", "-sys_nice"] if os.geteuid() == 0 else []
    server = serve(
        arguments=[*arguments, "--load-model", "probe"], prefix=prefix, env=ENV, devices=ONE_CORE
    )
    assert run(server, NICE) == OWN_NICE
    change(server, "load", "tight")  # In the background, since `probe` serves.
    assert run(server, NICE, "tight") == OWN_NICE
    assert run(server, NICE) == min(OWN_NICE + 10, 19)

    pid = run(server, PID, "tight")
    change(server, "unload", "tight")
    wait_for_log(server, f"finalized {pid}")
    wait_until(lambda: run(server, NICE) == OWN_NICE, "an interpreter of the higher level")


@needs_two_cores
def test_a_new_plan_keeps_the_interpreters_that_it_needs_and_ends_the_rest(serve, tmp_path):
    add_to_repository(tmp_path / "models", "other", slo_ms=100, rate=90)
    arguments = add_to_repository(tmp_path / "models", "probe", slo_ms=100, rate=100)
    profiles = tmp_path / "profiles.csv"
    # `other` needs a slice of one core to itself.
    rows = ["probe,1,1,1,3", "probe,2,2,1,3", "probe,2,1,1,30"]
    rows += ["other,1,1,1,8", "other,2,2,1,500", "other,2,1,1,500"]
    profiles.write_text("\n".join(["model,units,streams,batch,latency_ms", *rows]))
    server = serve(
        arguments=[*arguments, "--load-model", "probe"],
        env=ENV,
        devices=[{"kind": "cpu", "cores": CORES[:2]}],
        profiles=profiles,
        planning={"replan": False},
    )
    where = "time.sleep(0.1); result = os.getpid(), *os.sched_getaffinity(0)"

    def places():
        with ThreadPoolExecutor(4) as pool:
            return dict(pool.map(lambda _: run(server, where), range(4)))

    before = places()
    assert sorted(before.values()) == CORES[:2]
    change(server, "load", "other")
    ((pid, core),) = places().items()
    assert pid in before and run(server, where, "other")[1] != core
    wait_for_end(set(before) - {pid})


def test_on_a_gpu_a_model_sees_only_that_gpu_and_its_slices_share(serve, tmp_path, fake):
    gpu = fake(gpus=2, mps=True)
    server = serve(
        probe(),
        env=gpu.env | {"COTENANT_PYTHON": sys.executable},
        devices=[CUDA[0] | {"index": 1}],
        profiles=given_profiles(tmp_path, "probe"),
        planning=pinned_plan(tmp_path, [("probe", 5, 1)]),
    )
    pid, visible = run(
        server,
        """
        import ctypes
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        result = os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]
        """,
    )
    client = gpu.processes()[pid]
    assert (visible, client.mps_client, client.thread_percentage) == (uuid(1), 1, 31)
    assert worker_of(server, "probe")["pid"] not in gpu.processes()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "cannot be started (No such file or directory); set $COTENANT_PYTHON"),
        ("echo no such version >&2; exit 1", "with NumPy. It said: no such version"),
        ('exec "$REAL" -S "$@"', "-m pip install numpy"),
        (
            'exec "$REAL" -c "import runpy, sys; sys.version_info = (3, 8);'
            " runpy.run_path('$1', run_name='__main__')\"",
            "needs Python 3.9 or later",
        ),
        ('PROBE_INITIALIZE_S=100 exec "$REAL" "$@"', "not initialised within 2 s"),
    ],
    ids=["missing", "broken", "no-numpy", "old", "slow"],
)
def test_an_interpreter_that_will_not_do_is_refused_with_the_remedy(tmp_path, script, said):
    program = tmp_path / "python"
    if script:
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    limit = {"max_initialize_s": 2} if "initialised" in said else {}
    config = tmp_path / "cotenant.yaml"
    config.write_text(json.dumps({"models": [probe(engine_options=limit)]}, default=str))
    env = os.environ | {"COTENANT_PYTHON": str(program), "REAL": sys.executable}
    result = cotenant("serve", config, "--http-port", 0, "--socket", tmp_path / "s", env=env)
    assert result.returncode == 2 and said in result.stderr, result.stderr

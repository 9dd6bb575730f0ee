"""Serving hub models. The converter and its agreement with the libraries are tested apart."""

import base64
import csv
import io
import json
import os
import re
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml
from fake_gpu import lives
from gpu_serving import CUDA, given_profiles, pinned_plan
from PIL import Image
from serving import ONE_CORE, ONE_STREAM, blocked, metric, post, tensor
from test_lifecycle import EXPLICIT, control, states

from harness import hub
from harness.product import COTENANT, Server, cotenant, cotenant_json, wait_until

WORDS = ["the", "cat", "sat", "on", "a", "mat", "and", "dog", "ran", "to", "its", "bowl"]
SENTENCES = [" ".join((WORDS * 4)[:count]) for count in (9, 1, 40, 4, 22, 2)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The folder of an embedder that takes 128 tokens."""
    import torch
    import transformers

    hub.share_conversions(Path(os.environ["COTENANT_CACHE"]))
    folder = tmp_path_factory.mktemp("hub") / "tiny"
    vocabulary = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=128,
        pad_token_id=1,
    )
    torch.manual_seed(1)
    transformers.BertModel(config).save_pretrained(folder)
    ids = {word: index for index, word in enumerate(vocabulary)}
    transformers.BertTokenizer(ids, model_max_length=128).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def server(tiny, onnx_files):
    models = [
        {"name": "embed", "path": hub.EMBEDDER, "slo_ms": 20_000},
        {"name": "see", "path": hub.IMAGE_CLASSIFIER},
        {"name": "tiny", "path": "tiny", "slo_ms": 20_000},
        {"name": "twin", "path": tiny, "engine_options": {"graph_optimization": "basic"}},
        {"name": "spin", "path": onnx_files["spin"]},
    ]
    config = {
        "models": models,
        "pipelines": [{"name": "chain", "stages": [{"model": "tiny"}]}],
        "devices": ONE_CORE,
        "planning": ONE_STREAM,
        "profiles": given_profiles(tiny.parent, "embed", "see", "twin", "spin", units=1),
    }
    with Server(tiny.parent, config) as started:
        yield started


def outputs_of(server, model, texts, shape=None, name="text"):
    status, reply = post(server, model, tensor(name, texts, shape, "BYTES"))
    assert status == 200, reply
    return {each["name"]: np.reshape(each["data"], each["shape"]) for each in reply["outputs"]}


def post_bytes(server, model, rows, name="text"):
    """The status and the parsed body, for rows that JSON cannot carry."""
    data = b"".join(len(row).to_bytes(4, "little") + row for row in rows)
    described = {"name": name, "datatype": "BYTES", "shape": [len(rows)]}
    head = json.dumps({"inputs": [described | {"parameters": {"binary_data_size": len(data)}}]})
    status, _, reply = server.request(
        f"/v2/models/{model}/infer",
        head.encode() + data,
        {"Inference-Header-Content-Length": str(len(head))},
    )
    return status, json.loads(reply)


def batches_of(server, model):
    stats = json.loads(server.request(f"/v2/models/{model}/stats")[2])
    return stats["model_stats"][0]["execution_count"]


def processes_under(pid, word):
    """The descendants whose command has that word."""
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            for child in map(int, children.read_text().split()):
                found += [child] * (word.encode() in Path(f"/proc/{child}/cmdline").read_bytes())
                found += processes_under(child, word)
        except OSError:
            continue
    return found


def write_config(folder, *models, **keys):
    file = folder / "config.yaml"
    file.write_text(yaml.safe_dump(json.loads(json.dumps({"models": models, **keys}, default=str))))
    return file


@pytest.mark.parametrize("model", ["embed", "tiny", "twin", "chain"])
def test_texts_of_any_length_get_the_answers_that_they_get_alone(server, model):
    texts = [*SENTENCES, "", " ".join(WORDS * 100), *SENTENCES[:2]]
    together = outputs_of(server, model, texts)
    limit = 256 if model == "embed" else 128
    assert together["tokens"].tolist() == [min(len(text.split()) + 2, limit) for text in texts]
    alone = [outputs_of(server, model, [text])["embedding"][0] for text in texts]
    np.testing.assert_allclose(together["embedding"], alone, atol=2e-5)
    assert not np.allclose(alone[0], alone[2], atol=1e-3)
    column = outputs_of(server, model, texts, [len(texts), 1])
    np.testing.assert_allclose(column["embedding"], alone, atol=2e-5)


def test_clients_are_told_of_texts_and_other_shapes_are_refused(server):
    described = json.loads(server.request("/v2/models/embed")[2])
    assert described["inputs"] == [{"name": "text", "datatype": "BYTES", "shape": [-1]}]
    assert {"name": "embedding", "datatype": "FP32", "shape": [-1, 384]} in described["outputs"]
    for texts, shape in ((["a", "b"], [1, 2]), (["a"], []), ([], [0])):
        status, reply = post(server, "tiny", tensor("text", texts, shape, "BYTES"))
        assert status == 400 and "input 'text'" in reply["error"], reply


@pytest.mark.parametrize("has_bad_text", [False, True])
def test_sentences_of_unequal_length_share_a_batch_and_a_bad_one_fails_alone(server, has_bad_text):
    requests = [[text.encode()] for text in SENTENCES] + [[b"the cat", b"\xff"]] * has_bad_text
    before = batches_of(server, "twin")
    with ThreadPoolExecutor(len(requests) + 1) as pool:
        with blocked(server, pool):
            sent = [pool.submit(post_bytes, server, "twin", rows) for rows in requests]
            wait_until(lambda: metric(server, "queued_requests") == len(sent), "a queue")
        replies = [each.result() for each in sent]
    if has_bad_text:
        status, reply = replies.pop()
        assert status == 400 and "row 1: " in reply["error"]
    else:
        assert batches_of(server, "twin") - before <= len(SENTENCES) // 2
    tokens = [next(o["data"] for o in r["outputs"] if o["name"] == "tokens") for _, r in replies]
    assert tokens == [[len(text.split()) + 2] for text in SENTENCES]


@pytest.mark.parametrize("model", ["tiny", "twin"], ids=["whole", "in pieces"])
def test_a_large_request_keeps_its_order_and_a_bad_row_its_number(server, model):
    texts = SENTENCES * 300
    tokens = outputs_of(server, model, texts)["tokens"]
    assert tokens.tolist() == [len(text.split()) + 2 for text in texts]
    rows = [text.encode() for text in texts]
    rows[1500] = b"\xff"
    status, reply = post_bytes(server, model, rows)
    assert status == 400 and re.search(r"refused them: row 1500: ", reply["error"]), reply


def test_images_are_classified_and_a_broken_one_is_named(server):
    files = [io.BytesIO(), io.BytesIO()]
    Image.new("RGB", (300, 200), "orange").save(files[0], "JPEG")
    Image.effect_mandelbrot((64, 90), (-2, -1, 1, 1), 50).save(files[1], "PNG")
    texts = [base64.b64encode(file.getvalue()).decode() for file in files]
    both = outputs_of(server, "see", texts, name="image")
    second = outputs_of(server, "see", texts[1:], name="image")
    assert both["label"][1] == second["label"][0] and both["scores"].shape == (2, 1000)
    np.testing.assert_allclose(both["score"], both["scores"].max(axis=1))
    status, reply = post_bytes(server, "see", [files[0].getvalue(), b"no picture"], "image")
    assert status == 400 and "row 1: " in reply["error"]


def test_a_dead_interpreter_is_replaced_and_its_worker_lives(server):
    workers = server.workers()
    expected = outputs_of(server, "tiny", SENTENCES)["embedding"]
    interpreters = processes_under(server.process.pid, "cotenant_model")
    assert interpreters
    for pid in reversed(interpreters):
        if lives(pid):
            os.kill(pid, signal.SIGKILL)
    np.testing.assert_array_equal(outputs_of(server, "tiny", SENTENCES)["embedding"], expected)
    assert server.workers() == workers


def test_load_needs_no_samples(server):
    flows = ["--model", "see", "--rate", 5, "--model", "chain", "--rate", 50]
    sent = cotenant_json("load", "--url", server.url, "--seconds", 1, *flows)["models"]
    assert [(each["requests"] > 0, each["errors"]) for each in sent.values()] == [(True, 0)] * 2


def test_a_recording_has_the_texts_lengths_and_its_plan_is_verified_on_such_texts(server, tmp_path):
    for _ in range(120):
        outputs_of(server, "tiny", [" ".join(WORDS * 8)])
    folder = tmp_path / "recording"
    result = cotenant("record", "--url", server.url, "-o", folder)
    assert result.returncode == 0, result.stderr
    config = yaml.safe_load((folder / "cotenant.yaml").read_text())
    models = {model["name"]: model for model in config["models"]}
    assert models["embed"]["path"] == hub.EMBEDDER
    with (folder / "profiles.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["model"] == "tiny"]
    assert all(4 < int(row["shape"]) < 64 for row in rows)  # The tokens of sentences.
    usual = max(rows, key=lambda row: float(row["mix_share"] or 0))
    assert usual["mix_shape"] == str(8 * len(WORDS) + 2)

    only = {"name": "tiny", "path": models["tiny"]["path"], "slo_ms": 20_000, "rate": 50}
    file = write_config(folder, only, devices=ONE_CORE, profiles="profiles.csv")
    result = cotenant("plan", file, "--verify", "--seconds", 1, "--policy", "turns")
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_plan_counts_the_length_of_samples_without_the_model(tmp_path):
    (tmp_path / "p.csv").write_text("model,units,batch,latency_ms,shape\nm,1,1,2,16\nm,1,8,16,16\n")

    def latency_ms(words):
        (tmp_path / "s.json").write_text(json.dumps({"data": [{"text": ["cat " * words]}]}))
        model = {"name": "m", "path": "hf://no/such.pt", "sample_inputs": "s.json"}
        file = write_config(
            tmp_path,
            model | {"slo_ms": 1000, "rate": 0.5},
            devices=[{"kind": "modelled", "units": 1}],
            profiles="p.csv",
        )
        return cotenant_json("simulate", file, "--policy", "turns")["models"]["m"]["p50_ms"]

    assert latency_ms(158) == pytest.approx(10 * latency_ms(14), rel=0.1)


def test_check_says_why_it_is_batched_and_names_the_line_of_a_fault(tiny, tmp_path):
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/config.json").write_text("{")
    (tmp_path / "c.yaml").write_text(
        f"""models:
          - {{name: good, path: {tiny}, precision: fp16}}
          - {{name: odd, path: odd}}
          - {{name: padded, path: {tiny}, pad: {{buckets: [8]}}}}
          - {{name: unnamed, path: "hf://"}}"""
    )
    models = json.loads(cotenant("check", tmp_path / "c.yaml", "--json").stdout)["models"]
    assert re.match(r"batched: .*mask.*; in fp16", models["good"]["detail"])
    assert re.search(r"c.yaml:3: path: .*config.json is not valid JSON", models["odd"]["detail"])
    assert "c.yaml:4: pad: " in models["padded"]["detail"]
    assert re.search(r"c.yaml:5: path: .*hf://ORG/NAME", models["unnamed"]["detail"])


def test_check_and_doctor_say_what_python_lacks(tiny, tmp_path):
    assert cotenant_json("doctor")["hub"]["measured"]["missing"] == []
    env = os.environ | {"COTENANT_PYTHON": str(tmp_path / "absent")}
    assert "$COTENANT_PYTHON" in cotenant_json("doctor", env=env)["hub"]["summary"]
    result = cotenant("check", write_config(tmp_path, {"name": "m", "path": tiny}), env=env)
    assert result.returncode == 2 and "absent' cannot be started" in result.stderr


def test_polling_takes_up_a_change_to_a_folder(tiny, serve, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "copy")
    server = serve(
        {"name": "m", "path": folder},
        devices=ONE_CORE,
        profiles=given_profiles(tmp_path, "m", units=1),
        arguments=["--model-control-mode", "poll", "--repository-poll-secs", 1],
    )
    (folder / "config.json").write_text("{")
    wait_until(lambda: "config.json is not valid JSON" in server.log.read_text(), "a new load")
    assert outputs_of(server, "m", ["the cat"])["tokens"].tolist() == [4]


def test_a_repository_cannot_name_a_hub_model(tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "m/1/model.onnx/model.onnx")
    (tmp_path / "m/config.pbtxt").write_text(
        f'backend: "onnxruntime" parameters {{ key: "path" value {{ string_value: "{tiny}" }} }}'
    )
    result = cotenant("check", tmp_path)
    assert result.returncode == 2 and "it is a folder" in result.stderr


def test_it_runs_on_a_slice_of_the_fake_gpu(tiny, server, serve, fake, tmp_path):
    gpu = fake()
    on_gpu = serve(
        {"name": "m", "path": tiny},
        devices=CUDA,
        profiles=given_profiles(tmp_path, "m"),
        planning=pinned_plan(tmp_path, [("m", 5, 4)]),
        env=gpu.env,
    )
    runs = len(gpu.runs())
    answer = outputs_of(on_gpu, "m", SENTENCES[:3])["embedding"]
    expected = outputs_of(server, "tiny", SENTENCES[:3])["embedding"]
    np.testing.assert_allclose(answer, expected, atol=2e-5)
    assert [(run.rows, run.sms) for run in gpu.runs()[runs:]] == [(4, 40)]


@pytest.fixture
def silent_hub():
    """An environment in which a download never gets anywhere."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield os.environ | {"HF_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}


def test_a_download_is_in_the_background_holds_up_no_load_and_ends_on_unload(serve, silent_hub):
    server = serve(
        "double",
        "negate",
        {"name": "slow", "path": "hf://some/model"},
        arguments=[*EXPLICIT, "--load-model", "double"],
        env=silent_hub,
    )
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(control, server, "load", "slow")
        (pid,) = wait_until(lambda: processes_under(server.process.pid, "hf://"), "the converter")
        assert os.getpriority(os.PRIO_PROCESS, pid) == min(os.nice(0) + 10, 19)
        assert control(server, "load", "negate")[0] == 200
        assert control(server, "unload", "slow")[0] == 200
        assert "given up" in loading.result()[1]
    assert not lives(pid) and states(server)["slow"] != "READY"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_a_download_ends_with_its_server(spawn, silent_hub, tmp_path, ending):
    options = ["--http-port", 0, "--socket", tmp_path / "jobs.sock"]
    process = spawn([COTENANT, "serve", "hf://some/model", *options], env=silent_hub)
    (pid,) = wait_until(lambda: processes_under(process.pid, "hf://"), "the converter")
    wait_until(lambda: len(os.listdir(f"/proc/{pid}/task")) > 1, "it to ask the hub")
    process.send_signal(ending)
    wait_until(lambda: not lives(pid), "the converter to end", 10)

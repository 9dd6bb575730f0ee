"""Requests of different lengths in one batch."""

import json

import numpy as np
import onnxruntime
import pytest
from batching import favouring_batches, in_one_queue
from serving import post, tensor
from tiny_models import TEXTS

from harness import models, sentences
from harness.product import cotenant
from harness.repositories import add_model, parameters, save_onnx

# One output has the length on two axes, one on none, and one is text.
MASKED = """(float[N, L] x, float[N, L] mask, string[N, L] words)
    => (float[N, L, L] pairs, float[N, 1] total, string[N, L] same)
    <int64[1] one = {1}, int64[1] two = {2}> {
    across = Unsqueeze(x, one) down = Unsqueeze(x, two) pairs = Mul(across, down)
    kept = Mul(x, mask) total = ReduceSum(kept, one) same = Identity(words) }"""
LARGEST = "(float[N, L] x) => (float[N, 1] y) <int64[1] one = {1}> { y = ReduceMax(x, one) }"


@pytest.mark.parametrize("pad", [{"buckets": [4, 8], "fill": {"x": 7, "words": "?"}}, None])
def test_lengths_share_a_batch_only_on_request_and_answers_are_trimmed(serve, tmp_path, pad):
    model = {"name": "m", "path": save_onnx(MASKED, tmp_path / "m.onnx"), "pad": pad}
    server = serve("spin", model, **favouring_batches(tmp_path, "m"))
    sent = [np.arange(2.0 * n).reshape(2, n) + n for n in range(1, 11)]

    def send(name, x):
        words = tensor("words", x.astype(str).tolist(), datatype="BYTES")
        mask = tensor("mask", np.ones_like(x).tolist())
        return post(server, name, tensor("x", x.tolist()), mask, words)

    replies, batches = in_one_queue(server, "m", send, sent)
    for x, (_, reply) in zip(sent, replies, strict=True):
        pairs, total, same = (np.reshape(o["data"], o["shape"]).tolist() for o in reply["outputs"])
        assert pairs == (x[:, None] * x[:, :, None]).tolist()
        assert (total, same) == (x.sum(1, keepdims=True).tolist(), x.astype(str).tolist())
    # Two buckets, and two requests that are longer than the last.
    assert 4 <= batches < 10 if pad else batches == 10


def test_a_pad_that_would_change_answers_is_refused(tmp_path):
    cases = {
        "right": (LARGEST, "{buckets: [8], fill: -inf}", "batched"),
        "zero": (LARGEST, "{buckets: [8]}", "config.pbtxt:2: pad: padding changes output 'y'"),
        "mask": (MASKED, "{buckets: [8], fill: 1}", "padding changes output 'total'"),
        "axis": (TEXTS["double"], "{buckets: [8]}", "no input has a free axis 1"),
        "name": (MASKED, "{buckets: [8], fill: {msk: 0}}", "did you mean 'mask'?"),
        "value": (LARGEST, "{buckets: [8], fill: none}", "'x' is FP32, which cannot hold 'none'"),
    }
    for name, (graph, pad, _) in cases.items():
        add_model(tmp_path, name, graph, parameters(pad=pad))
    found = json.loads(cotenant("check", tmp_path, "--json").stdout)["models"]
    for name, (_, _, said) in cases.items():
        assert said in found[name]["detail"], found[name]
        assert (found[name]["status"] == "native") == (name == "right")


def test_a_pad_that_changes_only_short_requests_is_refused(tmp_path):
    # Among twenty words the fill's row is never the largest. Beside one word it often is.
    table = np.random.default_rng(1).standard_normal((100, 8)).round(2)
    table[0] = 0
    graph = f"""(int64[N, L] ids) => (float[N, 8] y)
        <float[100, 8] table = {{{str(table.ravel().tolist())[1:-1]}}}, int64[1] one = {{1}}> {{
        words = Gather(table, ids) y = ReduceMax<keepdims = 0>(words, one) }}"""
    folder = add_model(
        tmp_path, "m", graph, parameters(pad="{buckets: [32]}", sample_inputs="s.json")
    )
    (folder / "s.json").write_text(json.dumps({"data": [{"ids": list(range(1, 21))}]}))
    assert (
        "padding changes output 'y' of a request of length 1" in cotenant("check", tmp_path).stderr
    )


def test_minilm_gives_real_sentences_the_answers_that_they_get_alone(serve, tmp_path):
    minilm = models.obtain(models.SMALL)[1]
    if minilm.name != "minilm":
        pytest.skip("MiniLM cannot be downloaded")
    model = {"name": "minilm", "path": minilm.path, "sample_inputs": minilm.input_data}
    model |= {"max_batch": 8, "pad": {"buckets": [16, 32, 64]}}
    server = serve("spin", model, **favouring_batches(tmp_path, "minilm"))
    by_length = {each["input_ids"].size: each for each in sentences.tokenised()}
    sent = list(by_length.values())
    answers, batches = in_one_queue(server, "minilm", server.infer, sent)
    assert len(sent) >= 20 and batches < len(sent)
    alone = onnxruntime.InferenceSession(minilm.path)
    for inputs, outputs in zip(sent, answers, strict=True):
        expected = alone.run(None, inputs)[0]
        np.testing.assert_allclose(outputs["last_hidden_state"], expected, atol=1e-4, strict=True)

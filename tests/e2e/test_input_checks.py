"""Inputs that an engine would misread, and not refuse, never reach it."""

import numpy as np
import pytest
import torch
from serving import post, tensor

from harness.repositories import save_onnx


class Tables(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.buckets = torch.nn.Embedding(10, 2), torch.nn.Embedding(4, 2)

    def forward(self, ids: torch.Tensor, hashes: torch.Tensor) -> torch.Tensor:
        return self.words(ids.long().unsqueeze(1)) + self.buckets(hashes.clamp_(0, 3).unsqueeze(1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", ["m.onnx", "m.pt"])
def test_an_id_past_its_table_is_refused_before_it_reaches_the_engine(serve, tmp_path, file):
    example = torch.ones(2, 3, dtype=torch.int32), torch.ones(2, 3, dtype=torch.long)
    if file == "m.pt":
        torch.jit.trace(Tables(), example).save(tmp_path / file)
    else:
        names = ["ids", "hashes"]
        torch.onnx.export(Tables(), example, tmp_path / file, input_names=names, dynamo=False)
    server = serve({"name": "m", "path": tmp_path / file})

    def send(last_id):
        ids = tensor("ids", [[0, 1, 2], [3, 4, last_id]], datatype="INT32")
        return post(server, "m", ids, tensor("hashes", [[99] * 3] * 2, datatype="INT64"))

    assert send(9)[0] == 200
    assert send(-1)[0] == (200 if file == "m.onnx" else 400)
    status, reply = send(10)
    assert status == 400
    assert "'ids': element 5 is 10, and the table that it indexes has 10 rows" in reply["error"]


def test_an_id_that_is_a_real_number_is_checked_too(serve, tmp_path):
    graph = """(float[N] id) => (float[N] y) <float[3] table = {10, 20, 30}> {
        whole = Cast<to = 7>(id) y = Gather(table, whole) }"""
    server = serve({"name": "m", "path": save_onnx(graph, tmp_path / "m.onnx")})
    assert server.infer("m", {"id": np.array([2.9], np.float32)})["y"] == 30
    for wrong in (3, np.nan):
        with pytest.raises(RuntimeError, match="400.*the table that it indexes has 3 rows"):
            server.infer("m", {"id": np.array([wrong], np.float32)})


@pytest.mark.parametrize(("mode", "shortest"), [("reflect", 22), ("wrap", 20)])
def test_a_short_input_is_not_padded_with_an_earlier_clients_data(serve, tmp_path, mode, shortest):
    graph = f"""(float[N, 1, L] x) => (float[N, 1, K] y) <int64[6] pads = {{0, 0, 10, 0, 0, 10}}> {{
        half = MaxPool<kernel_shape = [2], strides = [2]>(x)
        y = Pad<mode = "{mode}">(half, pads) }}"""
    server = serve({"name": "m", "path": save_onnx(graph, tmp_path / "m.onnx")})
    for length in (400, shortest):
        x = np.arange(length, dtype=np.float32)
        answer = server.infer("m", {"x": x[None, None]})["y"]
        assert answer.ravel().tolist() == np.pad(x[1::2], 10, mode).tolist()
    with pytest.raises(RuntimeError, match="400.*too short: Pad 'y'"):
        server.infer("m", {"x": np.ones((1, 1, shortest - 1), np.float32)})


def test_an_empty_sequence_does_not_end_the_server(serve, tmp_path):
    graph = """(float[L, 1, 1] x) => (float[1, 1, 1] last) <float[1, 1, 1] w = {1}> {
        all, last = RNN<hidden_size = 1>(x, w, w) }"""
    server = serve({"name": "m", "path": save_onnx(graph, tmp_path / "m.onnx")})
    assert post(server, "m", tensor("x", [], [0, 1, 1]))[0] == 400
    assert post(server, "m", tensor("x", [[[1]]]))[0] == 200

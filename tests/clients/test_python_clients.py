"""What a Python model's errors, ids and parameters are to tritonclient."""

import json

import numpy as np
import pytest
from python_models import OBEDIENT, OBEDIENT_ENSEMBLE, OBEDIENT_TENSORS, STATUS_OF_CODE, add_python
from tritonclient.utils import InferenceServerException

from harness.product import Server
from harness.repositories import add_model


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    add_python(folder / "models", "obedient", OBEDIENT, OBEDIENT_TENSORS)
    add_model(folder / "models", "wrapped", config=OBEDIENT_ENSEMBLE)
    with Server(folder, {}, ["--model-repository", folder / "models"]) as started:
        yield started


def order(word):
    return {"order": np.array([word], object)}


@pytest.mark.parametrize("model", ["obedient", "wrapped"])
def test_each_code_has_tritons_status(server, connect, model):
    client = connect(server)
    for code, (http, grpc) in STATUS_OF_CODE.items():
        with pytest.raises(InferenceServerException) as caught:
            client.infer(model, order(code))
        assert caught.value.status() == (str(http) if client.is_http else f"StatusCode.{grpc}")
        prefix = "in ensemble 'wrapped', " if model == "wrapped" else ""
        assert caught.value.message() == prefix + "as ordered"


def test_ids_and_parameters_go_both_ways(server, connect):
    client = connect(server)
    for model in ("wrapped", "obedient"):
        result = client.infer(model, order("echo"), request_id="r1", parameters={"k": 2, "t": "x"})
        assert json.loads(result.as_numpy("said")[0]) == {"id": "r1", "k": 2, "t": "x"}
    if client.is_http:
        assert result.get_response()["parameters"] == {"n": -3, "ok": True, "s": "é"}
    else:
        given = result.get_response().parameters
        assert (given["n"].int64_param, given["ok"].bool_param) == (-3, True)
        assert given["s"].string_param == "é"

"""Python models give the same replies here as on the real Triton."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from compared_servers import MODELS, on_cotenant, on_triton
from PIL import Image

from harness.product import wait_until


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Triton and cotenant, started side by side."""
    starts = [start(tmp_path_factory.mktemp("server")) for start in (on_triton, on_cotenant)]
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            running = list(pool.map(stack.enter_context, starts))
        yield running


@pytest.fixture
def ask(servers, transport):
    """Gives Triton's reply and ours, once it has checked all but their messages."""

    def ask_both(model, tensors, **options):
        theirs, ours = (server.infer(transport, model, tensors, **options) for server in servers)
        assert ours.status == theirs.status, (ours.message, theirs.message)
        assert (ours.id, ours.version) == (theirs.id, theirs.version)
        assert ours.layout() == theirs.layout()
        for name, expected in theirs.outputs.items():
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(ours.outputs[name], expected, rtol=1e-5)
            else:
                assert ours.outputs[name].tolist() == expected.tolist()
        return theirs, ours

    return ask_both


@pytest.fixture
def outputs(ask):
    """The outputs of a request that succeeds on both, as lists."""

    def of(model, tensors, **options):
        _, ours = ask(model, tensors, **options)
        assert ours.status == "OK", ours.message
        return {name: array.tolist() for name, array in ours.outputs.items()}

    return of


def strings(*rows):
    return np.array(rows, dtype=object)


def numbers(*rows):
    return np.array(rows, dtype=np.int32)


def picture(colour, size, kind):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, kind)
    return [file.getvalue()]


def test_an_image_ensemble_with_python_before_and_after(outputs):
    images = strings(picture((9, 200, 30), (40, 30), "JPEG"), picture("navy", (5, 90), "PNG"))
    found = outputs("image_pipeline", {"image": images})
    assert [label.decode() for label in found["label"]] == ["grün", "青"]


def test_a_stage_s_error_is_the_ensemble_s(ask):
    for reply in ask("image_pipeline", {"image": strings([b"\xff\xd8 and no more"])}):
        assert "that is no image" in reply.message


def test_a_tokeniser_ensemble(outputs):
    texts = strings("The training job sleeps.", "", "雨 " * 100)
    found = outputs("text_pipeline", {"TEXT": texts})
    assert found["input_ids"][0] == [2, 3, 4, 5, 6, 7, 9, 0, 0, 0, 0, 0]
    assert found["embedding"][1:] == [[0, 0], [96, 156]]


def test_scikit_learn_with_no_configuration_file(outputs):
    flowers = np.array([[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]], np.float32)
    assert outputs("iris", {"features": flowers})["species"] == [[b"setosa"], [b"virginica"]]


def test_optional_inputs_reshaping_and_chosen_outputs(outputs):
    x = numbers([1, 2], [3, 4])
    assert outputs("scale", {"X": x})["SUM"] == [[6], [14]]
    found = outputs("scale", {"X": x, "FACTOR": numbers([10], [100])}, outputs=["Y"])
    assert found == {"Y": [[10, 20], [300, 400]]}


def test_requests_of_a_batch_keep_their_own_shapes_ids_and_errors(servers, transport, pool):
    def send(server, number):
        x = np.full((1 + number % 2, 1 + number), -1 if number % 4 == 3 else number, np.int32)
        options = {"request_id": str(number), "parameters": {"sleep_ms": 30}}
        reply = server.infer(transport, "scale", {"X": x}, **options)
        if number % 4 == 3:
            assert reply.message == f"request '{number}' has a negative number"
            return 0
        assert (reply.id, reply.outputs["Y"].tolist()) == (str(number), (2 * x).tolist())
        return reply.outputs["BATCH"].max()

    for server in servers:
        wait_until(lambda s=server: max(pool.map(send, [s] * 16, range(16))) > 1, "a batch")


@pytest.mark.parametrize(
    ("caller", "callee", "factor"),
    [
        ("caller", "scale", 4),
        ("caller", "negate", 1),
        ("async_caller", "scale", 2),
        ("async_caller", "negate", -1),
    ],
)
def test_a_model_calls_another(outputs, caller, callee, factor):
    x = numbers([1, 2], [3, 4], [5, 6])
    assert outputs(caller, {"MODEL": strings(callee), "X": x}) == {"Y": (factor * x).tolist()}


@pytest.mark.parametrize(
    ("caller", "callee", "words"),
    [
        ("caller", "scale", "request 'mine' has a negative number"),
        ("caller", "absent", "absent is not ready"),
        ("caller", "iris", "iris"),
        ("async_caller", "scale", "has a negative number"),
        ("async_caller", "absent", "absent"),
    ],
)
def test_a_call_that_fails(ask, caller, callee, words):
    tensors = {"MODEL": strings(callee), "X": numbers([1], [-1])}
    for reply in ask(caller, tensors, request_id="mine"):
        assert words in reply.message


def test_initialize_is_told_the_same(servers, transport):
    theirs, ours = (
        json.loads(
            server.infer(transport, "odd", {"CASE": strings("arguments")}).outputs["TEXT"][0]
        )
        for server in servers
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"request_id": "né 7", "outputs": ["TEXT"]},
        {"parameters": {"text": 'a "b" é', "count": -3, "flag": True}},
        {"timeout": 50_000_000, "priority": 1},
    ],
)
def test_a_model_sees_the_request_s_id_and_parameters(outputs, options):
    [text] = outputs("odd", {"CASE": strings("envelope")}, **options)["TEXT"]
    assert json.loads(text)[0] == options.get("request_id", "")


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("no_outputs", []),
        ("unknown_output", ["PAIR"]),
        ("other_type", ["PAIR"]),
        ("other_shape", ["PAIR", "TEXT"]),
        ("empty_output", ["PAIR"]),
        ("objects", ["TEXT"]),
        ("sender", ["TEXT"]),
    ],
)
def test_outputs_need_not_be_as_declared(outputs, case, names):
    assert sorted(outputs("odd", {"CASE": strings(case)})) == names


@pytest.mark.parametrize(
    "code",
    [
        "UNKNOWN",
        "INTERNAL",
        "NOT_FOUND",
        "INVALID_ARG",
        "UNAVAILABLE",
        "UNSUPPORTED",
        "ALREADY_EXISTS",
        "CANCELLED",
    ],
)
def test_an_error_keeps_its_code_and_message(ask, code):
    theirs, ours = ask("odd", {"CASE": strings(code)})
    assert ours.message == theirs.message == f'it is "{code}" ✗'


@pytest.mark.parametrize("case", ["value_error", "model_exception", "exit"])
def test_an_exception_gives_the_client_its_message_and_the_log_its_traceback(ask, servers, case):
    theirs, ours = ask("odd", {"CASE": strings(case)})
    assert "it went wrong" in ours.message and "it went wrong" in theirs.message
    assert "model.py" not in ours.message
    wait_until(lambda: f"in {case}" in servers[1].log.read_text(), "the traceback")


@pytest.mark.parametrize("case", ["too_few", "too_many", "no_list", "no_response", "no_array"])
def test_a_wrong_return_fails_only_its_batch(ask, outputs, case):
    assert ask("odd", {"CASE": strings(case)})[1].status in ("500", "StatusCode.INTERNAL")
    assert outputs("odd", {"CASE": strings("next")}) == {"TEXT": [b"null"]}


@pytest.mark.parametrize(
    ("tensors", "options"),
    [
        ({"X": np.ones((1, 2), np.float32)}, {}),
        ({"X": numbers(1, 2)}, {}),
        ({"X": np.ones((9, 2), np.int32)}, {}),
        ({"X": numbers([1]), "OTHER": numbers([1])}, {}),
        ({"X": numbers([1])}, {"outputs": ["OTHER"]}),
    ],
)
def test_a_bad_request_never_reaches_the_model(ask, tensors, options):
    assert ask("scale", tensors, **options)[1].status in ("400", "StatusCode.INVALID_ARGUMENT")


@pytest.mark.parametrize("model", [file.parts[-3] for file in sorted(MODELS.glob("*/*/model.py"))])
def test_metadata(servers, model):
    found = []
    for server in servers:
        with server.connect("http") as client:
            found.append(client.get_model_metadata(model))
    assert found[1] == found[0]

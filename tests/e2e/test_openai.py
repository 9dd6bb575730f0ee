"""The /v1 routes, through the unmodified `openai` client and as plain HTTP."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import openai
import pytest
import text_models
from serving import ONE_CORE, ONE_STREAM, blocked
from text_models import embedding_of

from harness.product import Server, wait_until

TOKEN = "sesame"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
MIB = 1 << 20


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return text_models.write_all(tmp_path_factory.mktemp("texts"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, files, onnx_files):
    folder = tmp_path_factory.mktemp("server")
    (folder / "token").write_text(TOKEN)
    paths = files | {"double": onnx_files["double"]}
    config = {
        "models": [{"name": name, "path": path, "slo_ms": 60_000} for name, path in paths.items()],
        "server": {"token_file": "token", "max_body": "8M", "memory_budget": "64M"},
    }
    with Server(folder, config) as started:
        yield started


def client_of(server, key=TOKEN):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=server.url + "/v1", api_key=key, max_retries=0, http_client=direct
    )


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as made:
        yield made


def post(server, route, body, headers=BEARER):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    status, _, reply = server.request(route, data, headers)
    return status, json.loads(reply)


def requests_counted(server, model):
    _, _, reply = server.request(f"/v2/models/{model}/stats", headers=BEARER)
    stats = json.loads(reply)["model_stats"][0]["inference_stats"]
    return np.array([stats["success"]["count"], stats["fail"]["count"]])


@pytest.mark.parametrize("form", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
@pytest.mark.parametrize("copies", [1, 100])
def test_the_client_gets_each_texts_vector_in_order(client, form, copies):
    texts = ["two", "", "три", "one"] * copies
    reply = client.embeddings.create(model="embed", input=texts, user="u", **form)
    assert [item.index for item in reply.data] == list(range(len(texts)))
    vectors = [item.embedding for item in reply.data]
    np.testing.assert_allclose(vectors, [embedding_of(text) for text in texts], atol=1e-6)
    assert (reply.model, reply.object) == ("embed", "list")
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == 6 * copies


def test_fewer_dimensions_are_normalised_again(client):
    (item,) = client.embeddings.create(model="embed", input="two", dimensions=8).data
    start = embedding_of("two")[:8]
    np.testing.assert_allclose(item.embedding, start / np.linalg.norm(start), atol=1e-6)


@pytest.mark.parametrize("route", ["/v1/rerank", "/v2/rerank"])
def test_documents_are_ranked_best_first(server, route):
    body = {"model": "rank", "query": "two", "documents": ["one", {"text": "три"}, "", "one"]}
    status, reply = post(server, route, body)
    ranked = [(result["index"], result["relevance_score"]) for result in reply["results"]]
    assert (status, ranked) == (200, [(1, 6), (0, 2), (3, 2), (2, 0)])
    _, reply = post(server, route, body | {"top_n": 1, "return_documents": True})
    assert reply["results"] == [{"index": 1, "relevance_score": 6, "document": {"text": "три"}}]


def test_models_are_listed(client):
    names = [model.id for model in client.models.list()]
    assert names == ["classify", "double", "embed", "rank", "see"]
    assert client.models.retrieve("rank").object == "model"
    with pytest.raises(openai.NotFoundError, match="did you mean 'rank'"):
        client.models.retrieve("rnak")


@pytest.mark.parametrize(
    ("model", "texts", "error", "message"),
    [
        ("embde", "one", openai.NotFoundError, "did you mean 'embed'"),
        ("someone/embed", "one", openai.NotFoundError, "no model 'someone/embed'"),
        ("embed", [[1, 2]], openai.BadRequestError, "check_embedding_ctx_length=False"),
        ("embed", [], openai.BadRequestError, "input: the list is empty"),
        ("rank", "one", openai.BadRequestError, "a reranker; .* POST /v1/rerank"),
        ("classify", "one", openai.BadRequestError, "a text classifier; .*/classify/infer"),
        ("double", "one", openai.BadRequestError, "not an embedding model"),
        ("embed", ["one", "broken"], openai.InternalServerError, "NaN or infinity .* text 1"),
    ],
)
def test_the_client_raises_its_own_errors(server, client, model, texts, error, message):
    with pytest.raises(error, match=message) as raised:
        client.embeddings.create(model=model, input=texts)
    assert raised.value.code == ("model_not_found" if error is openai.NotFoundError else None)
    assert "broken" not in server.log.read_text()


def test_every_route_needs_the_token(server):
    with client_of(server, "wrong") as stranger:
        for call in (
            stranger.models.list,
            lambda: stranger.embeddings.create(model="embed", input=""),
        ):
            with pytest.raises(openai.AuthenticationError) as raised:
                call()
            assert raised.value.code == "invalid_api_key"
    assert post(server, "/v1/rerank", {}, headers={})[0] == 401
    assert isinstance(post(server, "/v2/models/embed/infer", {}, headers={})[1]["error"], str)


ONE = b'{"model": "embed", "input": "one", "x": %b}'
AMPLIFIED = {"model": "rank", "query": "q" * 100_000, "documents": [""] * 1000}


@pytest.mark.parametrize(
    ("route", "body", "headers", "status", "message"),
    [
        ("/v1/embeddings", b"{", {}, 400, "not valid JSON"),
        ("/v1/embeddings", b"", {}, 400, "the body is empty"),
        ("/v1/embeddings", ONE % (b"[" * 101 + b"]" * 101), {}, 400, "server.max_nesting"),
        ("/v1/embeddings", b"", {"Content-Length": str(9 * MIB)}, 413, "server.max_body"),
        (
            "/v1/rerank",
            gzip.compress(bytes(9 * MIB)),
            {"Content-Encoding": "gzip"},
            413,
            "max_body",
        ),
        ("/v1/embeddings", ONE % (b" " * 4 * MIB + b"0"), {}, 413, "server.memory_budget"),
        ("/v1/rerank", AMPLIFIED, {}, 413, "server.memory_budget"),
        ("/v1/embeddings", b"{}", {"Content-Encoding": "br"}, 415, "gzip and deflate"),
        ("/v1/models", b"{}", {}, 405, "takes GET"),
        ("/v1/audio/speech", b"{}", {}, 404, "no such route"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_failure_has_openais_error_object(server, route, body, headers, status, message):
    found, reply = post(server, route, body, BEARER | headers)
    assert found == status
    assert reply["error"].keys() == {"message", "type", "param", "code"}
    assert message in reply["error"]["message"]


def test_a_body_may_be_chunked_and_compressed_and_so_may_its_reply(server):
    packed = gzip.compress(json.dumps({"model": "embed", "input": ["x" * 300] * 2000}).encode())
    headers = BEARER | {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
    with closing(HTTPConnection(urlsplit(server.url).netloc)) as connection:
        connection.request("POST", "/v1/embeddings", iter([packed[:9], packed[9:]]), headers)
        assert len(json.loads(gzip.decompress(connection.getresponse().read()))["data"]) == 2000


def test_requests_count_in_their_models_statistics(server):
    before = requests_counted(server, "embed")
    for texts in ("one", "two", []):
        post(server, "/v1/embeddings", {"model": "embed", "input": texts})
    assert list(requests_counted(server, "embed") - before) == [2, 1]


def test_a_waiting_request_fills_the_queue_and_never_runs_once_its_client_leaves(serve, files):
    embed = {"name": "embed", "path": files["embed"], "max_queue": 1}
    server = serve("spin", embed, devices=ONE_CORE, planning=ONE_STREAM)
    address, body = urlsplit(server.url), ONE % b"0"
    with ThreadPoolExecutor() as pool, client_of(server) as client, blocked(server, pool, 2):
        with socket.create_connection((address.hostname, address.port)) as leaver:
            leaver.sendall(
                b"POST /v1/embeddings HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            wait_until(lambda: server.metric("queued_requests") == 1, "the request to wait")
            with pytest.raises(openai.InternalServerError) as raised:
                client.embeddings.create(model="embed", input="two")
        assert (raised.value.status_code, raised.value.type) == (503, "server_error")
        assert raised.value.response.headers["Retry-After"] == "1"
    wait_until(lambda: requests_counted(server, "embed").sum() == 2, "both to be counted")
    assert list(requests_counted(server, "embed")) == [0, 2]

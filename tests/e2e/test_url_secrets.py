"""A password or a query in a URL goes to that server, and nowhere else."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

from serving import post, tensor

from harness.ports import free_port
from harness.product import cotenant
from harness.repositories import add_model, parameters

BASIC = "Basic " + base64.b64encode(b"me:s3cret@pw").decode()


def secret_url(port, path=""):
    return f"http://me:s3cret%40pw@127.0.0.1:{port}{path}?token=s3cret-query"


def assert_no_secret(text):
    assert "s3cret" not in text and BASIC not in text, text


class Guarded(BaseHTTPRequestHandler):
    """A server that wants both secrets, and whose errors quote the request."""

    def do_GET(self):
        spec = {"datatype": "FP32", "shape": [1]}
        has_both = self.headers["Authorization"] == BASIC and self.path.endswith("=s3cret-query")
        if not has_both or "/missing" in self.path:
            return self.do_POST()
        self.answer(200, {"inputs": [spec | {"name": "x"}], "outputs": [spec | {"name": "y"}]})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.answer(400, {"error": f"cannot do {self.path} for {self.headers['Authorization']}"})

    def answer(self, status, reply):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def test_an_upstreams_secrets_reach_only_that_server(serve, tmp_path, request):
    peer = ThreadingHTTPServer(("127.0.0.1", 0), Guarded)
    threading.Thread(target=peer.serve_forever).start()
    request.addfinalizer(peer.server_close)
    request.addfinalizer(peer.shutdown)
    repository = tmp_path / "repository"
    urls = {
        "m": secret_url(peer.server_port, "/v2/models/other"),
        "missing": secret_url(peer.server_port),
        "down": secret_url(free_port()),
        "tls": secret_url(1).replace("http", "https"),
        "unescaped": "http://me:s3cret/pw@127.0.0.1:1",
    }
    for name, url in urls.items():
        add_model(repository, name, config=parameters(upstream=url))
    add_model(repository, "slip", config=parameters(upstream=urls["m"]).replace(":", "=", 1))
    server = serve("double", arguments=["--model-repository", repository])

    status, reply = post(server, "m", tensor("x", [1]))
    assert status == 400 and "cannot do /v2/models/other/infer?token=***" in reply["error"]
    said = [post(server, name, tensor("x", [1]))[1]["error"] for name in [*urls, "slip"]]
    for page in ("/cotenant/status", "/metrics", "/v2/models/m/config", "/v2/models/stats"):
        said.append(server.request(page)[2].decode())
    said.append(server.request("/v2/repository/index", b"")[2].decode())
    checked = cotenant("check", repository)
    assert_no_secret("\n".join([*said, checked.stdout, checked.stderr, server.log.read_text()]))


def test_a_commands_error_leaves_out_the_secrets_of_its_url(serve):
    server = serve("double")
    urls = secret_url(free_port()), secret_url(server.url.rsplit(":")[-1], "/elsewhere")
    for url, command in product(urls, ["status", "explain --model m", "load --model m --rate 1"]):
        result = cotenant(*command.split(), "--url", url, timeout=60)
        assert result.returncode != 0 and "127.0.0.1" in result.stderr
        assert_no_secret(result.stdout + result.stderr)

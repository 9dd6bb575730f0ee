"""The flags of tritonserver's command line."""

import re

import numpy as np
import pytest
from frames import Frames
from stock import ROW, Client
from test_exposure import make_certificate

from harness.product import cotenant

TUNING = """--trace-config=level=OFF --trace-config triton,file=t.json --trace-rate=5
    --grpc-max-connection-age-grace=5 --grpc-http2-max-ping-strikes=0 --model-load-retry-count=2
    --host-policy=gpu_0,numa-node=0 --model-load-gpu-limit=0:0.5 --enable-peer-access=FALSE
    --response-cache-byte-size=8 --repoagent-directory=/agents --sagemaker-port=8080"""


def test_flags_are_obeyed_or_named_in_one_warning(serve, tmp_path):
    flags = ["--log-file", tmp_path / "logs" / "triton.log", "--id=mine", "--allow-metrics=false"]
    flags += ["--metrics-port=0", "--http-max-input-size=4096", "--grpc-max-connection-age=300"]
    server = serve("ragged", arguments=[*flags, "--allow-sagemaker=false", *TUNING.split()])
    log = (tmp_path / "logs" / "triton.log").read_text()
    (warned,) = re.findall(r"no effect here: (.*)", log)
    assert set(warned.split(", ")) == set(re.findall(r"--[\w-]+", TUNING))
    assert server.request("/metrics")[0] == 404 and "metrics at" not in log

    large = {"x": np.ones((1, 2000), np.float32)}
    with Client(server, "http") as http, Client(server, "grpc") as grpc:
        assert http.get_server_metadata()["name"] == grpc.get_server_metadata().name == "mine"
        assert grpc.infer("ragged", large) and http.infer("ragged", ROW)
        with http.refused(413, "--http-max-input-size"):
            http.infer("ragged", large)
    with Frames(server) as aging:
        aging.until(lambda: len(aging.goodbyes) == 2)


def test_grpc_alone_may_have_tls(serve, tmp_path):
    certificate, key = make_certificate(tmp_path, "grpc")
    flags = ["--grpc-use-ssl=1", "--grpc-server-cert", certificate, "--grpc-server-key", key]
    server = serve("double", arguments=flags)
    with Client(server, "grpc", ssl=True, root_certificates=certificate) as client:
        assert client.infer("double", ROW)
    assert server.url.startswith("http://") and server.request("/v2")[0] == 200


@pytest.mark.parametrize(
    "flag",
    [
        "--http-restricted-api=model-repository:key=s3cret",
        "--grpc-restricted-protocol=model-repository:key=s3cret",
        "--grpc-use-ssl-mutual=true",
        "--grpc-use-ssl=true",
        "--allow-vertex-ai=true",
    ],
)
def test_a_flag_that_would_guard_or_add_a_port_is_never_ignored(tmp_path, flag):
    result = cotenant("serve", "--model-repository", tmp_path, "--http-port=0", flag, timeout=30)
    assert result.returncode == 2 and result.stderr.startswith(f"cotenant: {flag.split('=')[0]}")
    assert "s3cret" not in result.stderr


def test_the_help_shows_the_real_defaults():
    text = cotenant("serve", "--help").stdout
    assert "--strict-readiness BOOL [false]" in text and "--exit-on-error BOOL [false]" in text

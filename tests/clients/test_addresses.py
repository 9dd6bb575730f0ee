"""Which address each port has, and who may change models through it."""

import os
import re
import socket
from contextlib import contextmanager

import pytest
from stock import ROW, TRANSPORTS, Client, address, raw_connection

from harness.ports import free_port

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def has_ipv6():
    try:
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", 0))
    except OSError:
        return False
    return True


@contextmanager
def another_user():
    """The sockets that are made meanwhile are that user's."""
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


def new_client(server, transport):
    own_connection = {"channel_args": [("grpc.use_local_subchannel_pool", 1)]}
    return Client(server, transport, **(own_connection if transport == "grpc" else {}))


def hosts_of(server):
    metrics = re.search(r"metrics at http://(\S+)/metrics\n", server.log.read_text())[1]
    places = {transport: address(server, transport) for transport in TRANSPORTS}
    found = {kind: place.split(":") for kind, place in (places | {"metrics": metrics}).items()}
    for host, port in found.values():
        socket.create_connection((host, int(port))).close()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(({"127.0.0.1": "127.0.0.2"}.get(host, "127.0.0.1"), int(port)))
    return {kind: host for kind, (host, _) in found.items()}


@pytest.mark.parametrize("kind", ["http", "grpc", "metrics"])
def test_an_address_flag_moves_only_its_own_port(serve, kind):
    flags = ["--host", "127.0.0.1", f"--{kind}-address", "127.0.0.2"]
    server = serve("double", arguments=flags + ([] if kind == "metrics" else ["--metrics-port=0"]))
    usual = dict.fromkeys(["http", "grpc", "metrics"], "127.0.0.1")
    assert hosts_of(server) == usual | {kind: "127.0.0.2"}


@needs_root
@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_without_a_token_another_user_may_infer_but_not_change_models(serve, host, monkeypatch):
    if ":" in host and not has_ipv6():
        pytest.skip("this needs IPv6")
    monkeypatch.setenv("no_grpc_proxy", host)
    server = serve("double", arguments=["--host", host, "--allow-remote-changes"])
    for transport in TRANSPORTS:
        with new_client(server, transport) as owner:
            owner.unload_model("double")
            owner.load_model("double")
            owner.infer("double", ROW)
        with new_client(server, transport) as client, another_user():
            for change in (client.unload_model, client.load_model):
                with client.refused(403, "only the server's user and root"):
                    change("double")
            assert client.index()[0]["state"] == "READY"
            assert (client.infer("double", ROW).as_numpy("y") == 2 * ROW["x"]).all()


@needs_root
def test_a_socket_that_is_closed_at_once_does_not_pass_for_roots(serve):
    server = serve("double")
    for _ in range(20):
        with another_user(), raw_connection(server, "http") as connection:
            connection.sendall(b"POST /v2/repository/models/double/unload HTTP/1.1\r\n\r\n")
    # Changes are made in order, so this one would follow any of those.
    assert server.request("/v2/repository/models/double/load", b"")[0] == 200
    assert "unloaded" not in server.log.read_text()


@needs_root
def test_with_the_token_any_user_may_change_models(serve, tmp_path, transport):
    (tmp_path / "token").write_text("t0ken")
    server = serve("double", arguments=["--token-file", tmp_path / "token"])
    with new_client(server, transport) as client, another_user():
        client.unload_model("double", headers={"authorization": "Bearer t0ken"})
    assert "double is unloaded" in server.log.read_text()


def test_two_servers_share_a_port_that_both_reuse(serve):
    flags = ["--grpc-port", free_port(), "--reuse-grpc-port=1"]
    servers = [serve("double", folder=name, arguments=flags) for name in ("one", "two")]
    assert address(servers[0], "grpc") == address(servers[1], "grpc")

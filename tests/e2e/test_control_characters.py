"""Users' text cannot steer a terminal, whichever way it gets there."""

import json

from harness.product import cotenant, wait_until

CONTROLS = "\x7f\x85\x9b\u2028\u202e\u2066"


def assert_escaped(text):
    assert "модель" in text and "u202e" in text and not set(text) & set(CONTROLS + "\x1b"), text


def test_names_of_models_and_jobs_are_escaped_in_every_output(serve, spawn, onnx_files):
    model, job = "модель\u202e\u2066", "модель\x1b" + CONTROLS
    server = serve({"name": model, "path": onnx_files["double"]})
    spawn(server.run_command("sleep", "30", options=["--name", job]))
    wait_until(lambda: server.status()["jobs"], "the job")
    status = cotenant("status", "--url", server.url, "--json").stdout
    assert list(json.loads(status)["models"]) == [model]
    for text in [
        status,
        cotenant("status", "--url", server.url).stdout,
        cotenant("jobs", "list", "--socket", server.socket).stdout,
        cotenant("jobs", "list", "--socket", server.socket, "--json").stdout,
        server.request("/cotenant/status")[2].decode(),
        server.request("/metrics")[2].decode(),
        server.log.read_text(),
    ]:
        assert_escaped(text)


def test_errors_escape_file_names_and_arguments():
    name = "модель\x1b\nforged" + CONTROLS
    for arguments in [["plan", name], ["fleet", name], ["plan", "c.yaml", f"--{name}"], [name]]:
        said = cotenant(*arguments).stderr
        assert_escaped(said)
        assert "\nforged" not in said

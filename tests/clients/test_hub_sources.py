"""Downloading and caching, against a stand-in for the hub on loopback."""

import hashlib
import json
import shlex
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub.constants
import pytest
from hub_folders import amend, save_text_model, write

from cotenant_hub import revisions
from cotenant_hub.cache import Shelf
from cotenant_hub.messages import Refusal
from cotenant_hub.revisions import obtain
from harness.hub import convert

NAME = "hf://org/model"
FIRST, SECOND = "1" * 40, "2" * 40


class Hub(ThreadingHTTPServer):
    """It has one repository, org/model, whose main branch is `folder`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.folder = folder
        self.commit = FIRST
        self.token = None
        self.paths = []
        self.answers = threading.Event()
        self.answers.set()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", error=""):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_GET(self):
        hub = self.server
        hub.paths.append(self.path)
        hub.answers.wait()
        is_listing = self.path.startswith("/api/")
        org, name, _, revision, *file = self.path.removeprefix("/api/models").split("/")[1:]
        if (org, name) != ("org", "model"):
            self.reply(401, error="RepoNotFound")
        elif revision not in ("main", hub.commit):
            self.reply(404, error="RevisionNotFound")
        elif is_listing:
            files = [{"rfilename": path.name} for path in hub.folder.iterdir()]
            self.reply(200, json.dumps({"id": name, "sha": hub.commit, "siblings": files}).encode())
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, error="GatedRepo")
        else:
            self.reply(200, hub.folder.joinpath(*file).read_bytes())

    do_HEAD = do_GET


@pytest.fixture
def folder(tmp_path):
    folder = save_text_model(tmp_path / "model")
    (folder / "README.md").touch()
    (folder / "pytorch_model.bin").touch()
    return folder


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """huggingface_hub turns to it, in this process and in new ones."""
    with Hub(folder) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "home/hub"))
        monkeypatch.setenv("HF_TOKEN", "")
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "home/hub"))
        yield hub
        hub.answers.set()
        hub.shutdown()


def blocking(tmp_path, *modules):
    """An environment in which these cannot be imported."""
    (tmp_path / "site").mkdir(exist_ok=True)
    code = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    (tmp_path / "site/sitecustomize.py").write_text(code)
    return {"PYTHONPATH": f"{tmp_path / 'site'}:{Path(revisions.__file__).parent.parent}"}


def test_a_branch_is_followed_and_a_commit_is_not_asked_for_again(hub, cache, capfd):
    first = obtain(NAME, cache)
    assert first["revision"] == FIRST
    assert not any("pytorch_model.bin" in path for path in hub.paths)
    assert "model.safetensors" in capfd.readouterr().err

    hub.paths.clear()
    assert obtain(NAME, cache) == first
    assert len(hub.paths) == 1

    hub.commit = SECOND
    amend(hub.folder / "tokenizer_config.json", model_max_length=20)
    assert obtain(NAME, cache)["max_tokens"] == 20
    hub.paths.clear()
    assert obtain(f"{NAME}@{FIRST}", cache) == first
    assert not hub.paths


def test_the_cache_serves_when_the_hub_cannot(hub, cache, tmp_path, monkeypatch, capfd):
    first = obtain(NAME, cache)
    hub.paths.clear()
    light = blocking(tmp_path, "torch", "transformers", "onnx", "onnxruntime")
    assert convert(NAME, cache, {**light, "HF_HUB_OFFLINE": "1"}) == first
    assert not hub.paths

    hub.commit = SECOND
    assert convert(NAME, cache, light) == first
    assert f"keeping revision {FIRST} from the cache: it needs Python" in capfd.readouterr().err

    hub.answers.clear()
    monkeypatch.setattr(revisions, "SHORT_WAIT_S", 0.1)
    assert obtain(NAME, cache) == first


def test_what_huggingface_hub_has_is_converted_offline(hub, cache, monkeypatch):
    obtain(NAME, cache)
    shutil.rmtree(cache)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    offline = obtain(NAME, cache)
    assert offline["task"] == "embedding" and offline["revision"] != FIRST

    shutil.rmtree(cache)
    next(cache.parent.glob("home/hub/*/snapshots/*/README.md")).unlink()
    with pytest.raises(Refusal, match="has not been downloaded yet, and HF_HUB_OFFLINE is set"):
        obtain(NAME, cache)


def test_a_gated_repository_needs_its_token(hub, cache, monkeypatch):
    hub.token = "made-up"
    with pytest.raises(Refusal, match="gated; accept its terms at .*/org/model, and set HF_TOKEN"):
        obtain(NAME, cache)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert obtain(NAME, cache)["revision"] == FIRST


@pytest.mark.parametrize(
    "address, words",
    [
        ("hf://org/other", "the repository was not found on the hub"),
        (f"{NAME}@v9", "has no revision 'v9'"),
        ("hf://org/model/extra", "is written hf://ORG/NAME"),
        ("hf://../model", "is written hf://ORG/NAME"),
        (f"{NAME}@", "is written hf://ORG/NAME"),
    ],
)
def test_a_wrong_name_is_explained(hub, cache, address, words):
    with pytest.raises(Refusal, match=words):
        obtain(address, cache)


def test_no_network_is_one_line(hub, cache):
    hub.shutdown()
    hub.server_close()
    assert convert(NAME, cache)["error"].startswith(f"cannot download from {hub.url} (ConnectError")


@pytest.mark.parametrize(
    "architecture, kind, instead",
    [
        ("GPT2LMHeadModel", "text-generation", "vLLM"),
        ("BertForTokenClassification", "token-classification", "model.py"),
        ("WhisperForConditionalGeneration", "automatic-speech-recognition", "model.py"),
        ("DetrForObjectDetection", "object-detection", "model.py"),
        ("BertForMaskedLM", "fill-mask", "sentence-transformers"),
        ("SomethingNew", "unknown", "model.py"),
    ],
)
def test_another_kind_is_named_before_its_weights_are_fetched(
    hub, cache, architecture, kind, instead
):
    amend(hub.folder / "config.json", architectures=[architecture])
    with pytest.raises(Refusal, match=rf"its kind is {kind} \(.*{architecture}\).*{instead}"):
        obtain(NAME, cache)
    assert not any("safetensors" in path for path in hub.paths)


def test_one_command_installs_all_that_is_missing(folder, cache, tmp_path):
    write(folder / "config.json", {"architecture": "resnet18", "pretrained_cfg": {}})
    absent = ("PIL", "onnx", "transformers", "torch", "timm", "tokenizers")
    error = convert(folder, cache, blocking(tmp_path, *absent))["error"]
    command = shlex.split(error.partition("install them with: ")[2])
    assert command[:4] == [sys.executable, "-m", "pip", "install"]
    names = [word.partition(">=")[0] for word in command[4:]]
    assert names == ["pillow", "onnx", "transformers", "torch", "timm"]


def test_the_command_is_uvs_where_there_is_no_pip(cache, tmp_path):
    (tmp_path / "uv").touch(0o755)
    env = blocking(
        tmp_path, "pip", "huggingface_hub", "torch", "timm", "transformers", "onnxscript"
    )
    error = convert(NAME, cache, {**env, "PATH": str(tmp_path)})["error"]
    assert f"with: uv pip install --python {sys.executable} " in error


def test_a_folder_is_converted_again_only_when_a_file_that_counts_changes(folder, cache):
    first = obtain(str(folder), cache)
    write(folder / "trainer_state.json", {})
    copy = shutil.copytree(folder, folder.with_name("copy"))
    assert obtain(str(copy), cache) == first
    weights = bytearray((folder / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (folder / "model.safetensors").write_bytes(weights)
    assert obtain(str(folder), cache)["revision"] != first["revision"]


@pytest.mark.parametrize("name", ["model.onnx.data", "hub.json", "checksums.json"])
def test_a_damaged_or_interrupted_entry_is_made_again(folder, cache, name):
    first = obtain(str(folder), cache)
    file = Path(first["folder"], name)
    sound = file.read_bytes()
    file.write_bytes(sound[::-1])
    write(Path(first["folder"] + ".part/scratch/left.json"), {})
    assert obtain(str(folder), cache) == first
    assert file.read_bytes() == sound
    assert not list(cache.rglob("*.part"))


def test_of_two_converters_one_waits_for_the_other(cache):
    made = []
    both_started = threading.Barrier(2)

    def fill(draft):
        made.append(draft)
        for number in range(200):
            write(draft / f"{number}.json", {})
        return {"task": "embedding"}

    def make(_):
        both_started.wait()
        return Shelf(cache, "org/model").make(FIRST, fill)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(make, range(2))
    assert first == second and len(made) == 1

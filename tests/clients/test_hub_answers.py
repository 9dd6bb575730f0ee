"""Real hub models, behind one server, give the answers of their own libraries."""

import base64
import json
import os

import hub_folders
import numpy as np
import pytest
import timm
import torch
import transformers
from hub_folders import as_bytes, as_loaded, assert_classified_as, awkward_images
from sentence_transformers import CrossEncoder, SentenceTransformer
from stock import Client

from cotenant_hub.revisions import obtain
from harness import hub
from harness.product import Server

SOURCES = {
    "minilm": hub.EMBEDDER,
    "e5": "hf://intfloat/e5-small-v2",
    "rerank": hub.RERANKER,
    "mood": hub.TEXT_CLASSIFIER,
    "resnet": hub.IMAGE_CLASSIFIER,
}
FILES = awkward_images()
TEXTS = [*hub_folders.TEXTS[:-1], hub_folders.TEXTS[-1] * 20]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """The server starts with no network, and with nothing in huggingface_hub's own cache."""
    for source in SOURCES.values():
        obtain(source, hub.CACHE)  # Here the libraries have been imported already.
    folder = tmp_path_factory.mktemp("hub")
    hub.share_conversions(folder / "cache")
    env = {"COTENANT_CACHE": str(folder / "cache"), "HF_HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    models = [{"name": name, "path": source, "max_batch": 2} for name, source in SOURCES.items()]
    with (
        Server(folder, {"models": models}, env=os.environ | env) as server,
        Client(server, "http") as client,
    ):
        client.server = server
        yield client


def repository(model):
    return SOURCES[model].removeprefix("hf://")


def classes_in(reply):
    found = {name: reply.as_numpy(name) for name in ("score", "scores")}
    return {**found, "label": [label.decode() for label in reply.as_numpy("label")]}


@pytest.mark.parametrize("model, limit", [("minilm", 256), ("e5", 512)])
def test_embeddings(client, model, limit):
    reply = client.infer(model, {"text": as_bytes(TEXTS)})
    expected = SentenceTransformer(repository(model), device="cpu").encode(TEXTS, batch_size=1)
    np.testing.assert_allclose(reply.as_numpy("embedding"), expected, atol=1e-5)
    assert reply.as_numpy("tokens")[[1, -1]].tolist() == [2, limit]


def test_reranking(client):
    pairs = [("Did the ferry sail?", text) for text in TEXTS]
    pairs += [("", ""), (TEXTS[-1][:3000], TEXTS[-1][:2000])]
    reply = client.infer("rerank", {"text": as_bytes(pairs)})
    expected = CrossEncoder(repository("rerank"), device="cpu").predict(pairs, batch_size=1)
    np.testing.assert_allclose(reply.as_numpy("score"), expected, atol=1e-4)


def test_text_classification(client):
    reply = client.infer("mood", {"text": as_bytes(TEXTS)})
    pipeline = transformers.pipeline("text-classification", repository("mood"), device="cpu")
    expected = pipeline(TEXTS, top_k=None, truncation=True)
    assert_classified_as(classes_in(reply), expected, ["NEGATIVE", "POSITIVE"])


def test_image_classification(client):
    reply = client.infer("resnet", {"image": np.array(list(FILES.values()), object)})
    model = timm.create_model(f"hf_hub:{repository('resnet')}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        logits = model(torch.stack([transform(as_loaded(file)) for file in FILES.values()]))
    found = classes_in(reply)
    np.testing.assert_allclose(found["scores"], logits.softmax(1), atol=1e-5)
    names = timm.data.ImageNetInfo()
    assert found["label"] == [names.index_to_description(int(i)) for i in logits.argmax(1)]

    as_text = base64.b64encode(FILES["plain"]).decode()
    body = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": [as_text]}]}
    text = client.server.request("/v2/models/resnet/infer", json.dumps(body).encode())[2]
    outputs = {output["name"]: output["data"] for output in json.loads(text)["outputs"]}
    assert outputs["label"] == found["label"][:1]


def test_a_truncated_image_is_the_clients_fault(client):
    files = np.array([FILES["plain"], FILES["plain"][:2000]], object)
    with client.refused(400, "the image is broken"):
        client.infer("resnet", {"image": files})

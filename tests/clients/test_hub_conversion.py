"""Tiny models in each layout give their own libraries' answers once converted, or are refused."""

import json
import shutil

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from hub_folders import (
    POSITIONS,
    TEXTS,
    WORDS,
    add_modules,
    amend,
    answers,
    as_loaded,
    assert_classified_as,
    awkward_images,
    save_text_model,
    write,
)
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from cotenant_hub.messages import Refusal
from cotenant_hub.revisions import obtain

MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
MEAN = ("Pooling", {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": True})
SHORTER = [text[:150] for text in TEXTS]  # The library is slow to truncate a long pair.
PAIRS = [*zip(SHORTER, reversed(SHORTER), strict=True), (TEXTS[0] + "more", TEXTS[0]), ("", "")]
CLASSIFIER = transformers.BertForSequenceClassification
FILES = list(awkward_images().values())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def convert(folder, tmp_path):
    return lambda: obtain(str(folder), tmp_path / "cache")


def assert_embeds_as_its_library(facts, folder):
    library = SentenceTransformer(str(folder), device="cpu")
    found = answers(facts, TEXTS)
    np.testing.assert_allclose(found["embedding"], library.encode(TEXTS, batch_size=1), atol=1e-4)
    assert found["tokens"].max() == facts["max_tokens"] == library.max_seq_length


def refusal_of(convert):
    with pytest.raises(Refusal) as caught:
        convert()
    return str(caught.value)


@pytest.mark.parametrize(
    "mode, include_prompt",
    [*((mode, True) for mode in MODES), ("cls", False), (MODES[::-1], False)],
    ids=str,
)
def test_each_pooling_mode_with_a_default_prompt(folder, convert, mode, include_prompt):
    settings = {"embedding_dimension": 16, "pooling_mode": mode, "include_prompt": include_prompt}
    add_modules(save_text_model(folder), ("Pooling", settings))
    prompts = {"prompts": {"query": "ask: ", "document": "no"}, "default_prompt_name": "query"}
    write(folder / "config_sentence_transformers.json", prompts)
    assert_embeds_as_its_library(convert(), folder)


def test_the_oldest_layout_with_its_own_limit_and_lower_casing(folder, convert):
    inner = save_text_model(folder / "0_Transformer", tokenizer={"do_lower_case": False})
    (inner / "tokenizer.json").unlink()
    (inner / "vocab.txt").write_text("\n".join(WORDS))
    write(inner / "sentence_distilbert_config.json", {"max_seq_length": 30, "do_lower_case": True})
    keys = ["pooling_mode_mean_tokens", "pooling_mode_max_tokens", "pooling_mode_cls_token"]
    pooling = {"word_embedding_dimension": 16} | dict.fromkeys(keys, True)
    add_modules(folder, ("Pooling", pooling), ("Normalize", {}), first=inner.name)
    assert_embeds_as_its_library(convert(), folder)


def test_the_modules_after_pooling_as_the_library_saves_them(folder, convert, tmp_path):
    norm = modules.LayerNorm(10)
    torch.nn.init.normal_(norm.norm.weight)
    torch.nn.init.normal_(norm.norm.bias)
    steps = [
        modules.Transformer(str(save_text_model(tmp_path / "bare"))),
        modules.Pooling(16),
        modules.Dense(16, 12),
        modules.Dropout(),
        modules.Dense(12, 12, False, torch.nn.GELU(), use_residual=True),
        modules.Dense(12, 10, True, torch.nn.SiLU(), use_residual=True),
        norm,
        modules.Normalize(),
    ]
    SentenceTransformer(modules=steps, truncate_dim=6).save(str(folder), create_model_card=False)
    assert_embeds_as_its_library(convert(), folder)


@pytest.mark.parametrize(
    "name, skips_padding",
    [("Bert", True), ("Roberta", True), ("MPNet", True), ("DistilBert", True), ("Albert", False)],
)
def test_a_bare_encoder_is_pooled_by_the_mean(folder, convert, name, skips_padding):
    save_text_model(folder, getattr(transformers, f"{name}Model"))
    facts = convert()
    assert facts["skips_padding"] == skips_padding
    assert_embeds_as_its_library(facts, folder)


@pytest.mark.parametrize("name, limit", [("Bert", POSITIONS), ("Roberta", POSITIONS - 2)])
def test_a_tokenizer_without_a_limit_is_held_to_the_positions(folder, convert, name, limit):
    model_class = getattr(transformers, f"{name}Model")
    save_text_model(folder, model_class, tokenizer={"model_max_length": int(1e30)})
    assert answers(convert(), TEXTS)["tokens"].max() == limit


@pytest.mark.parametrize(
    "side, settings",
    [
        ("right", {}),
        ("left", {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}),
        ("right", {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Tanh"}}),
    ],
    ids=["sigmoid", "older key", "newer key"],
)
def test_one_label_reranks_as_cross_encoder_does(folder, convert, settings, side):
    save_text_model(folder, CLASSIFIER, {"truncation_side": side}, num_labels=1, **settings)
    expected = CrossEncoder(str(folder), device="cpu").predict(PAIRS)
    np.testing.assert_allclose(answers(convert(), PAIRS)["score"], expected, atol=1e-4)


def test_a_reranker_as_the_library_saves_it(folder, convert, tmp_path):
    model_class = transformers.XLMRobertaForSequenceClassification
    plain = save_text_model(tmp_path / "plain", model_class, num_labels=1)
    library = CrossEncoder(str(plain), max_length=22, activation_fn=torch.nn.Identity())
    library.save(str(folder), create_model_card=False)
    np.testing.assert_allclose(
        answers(convert(), PAIRS)["score"], library.predict(PAIRS), atol=1e-4
    )


@pytest.mark.parametrize(
    "name, labels, problem",
    [
        ("Roberta", ["bad", "so-so", "gut ✓"], None),
        ("DistilBert", ["rude", "false", "late"], "multi_label_classification"),
        ("Bert", ["LABEL_0"], "regression"),
        ("Bert", ["spam"], None),
        ("Electra", ["no", "yes"], None),
        ("GPT2", ["no", "yes"], None),
    ],
)
def test_texts_are_classified_as_by_the_pipeline(folder, convert, name, labels, problem):
    model_class = getattr(transformers, f"{name}ForSequenceClassification")
    save_text_model(folder, model_class, id2label=dict(enumerate(labels)), problem_type=problem)
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    expected = pipeline(TEXTS, top_k=None, truncation=True)
    assert_classified_as(answers(convert(), TEXTS), expected, labels)


def test_a_card_can_say_that_a_model_reranks(folder, convert):
    save_text_model(folder, CLASSIFIER, num_labels=1, problem_type="regression")
    (folder / "README.md").write_text("---\r\npipeline_tag: text-ranking\r\n---\r\n", "utf-8-sig")
    assert convert()["task"] == "reranking"


def save_image_model(folder, processor):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=3)
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    write(folder / "preprocessor_config.json", processor)


@pytest.mark.parametrize(
    "name, settings",
    [
        ("ViT", {"size": {"height": 20, "width": 28}, "image_mean": 0.3, "image_std": 0.2}),
        ("ConvNext", {"size": 32, "crop_pct": 0.7}),
        ("ConvNext", {"size": 384}),
        ("Bit", {"size": {"shortest_edge": 33}, "crop_size": {"height": 30, "width": 30}}),
        ("CLIP", {"size": 24, "crop_size": 24, "do_normalize": False}),
        ("DeiT", {"size": 40, "crop_size": 31, "resample": 2}),
        ("PoolFormer", {"size": 32, "crop_size": 32}),
        ("Levit", {"size": 32, "crop_size": 32}),
        ("MobileViT", {"size": 36, "crop_size": 32}),
        ("EfficientNet", {"size": 32, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_images_are_classified_as_by_the_pipeline(folder, convert, name, settings):
    save_image_model(folder, {"image_processor_type": f"{name}ImageProcessor", **settings})
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pipeline = transformers.pipeline("image-classification", str(folder), image_processor=processor)
    expected = pipeline([as_loaded(file) for file in FILES])
    assert_classified_as(answers(convert(), FILES), expected, [f"LABEL_{i}" for i in range(3)])


@pytest.mark.parametrize(
    "mode, height, width",
    [("center", 32, 32), ("center", 32, 48), ("squash", 32, 48), ("border", 32, 32)],
)
def test_each_crop_mode_of_timm(folder, convert, mode, height, width):
    settings = {"crop_mode": mode, "crop_pct": 0.9, "input_size": (3, height, width)}
    model = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=settings).eval()
    labels = ["cat", "dog", "eel"]
    timm.models._hub.save_for_hf(model, folder, {"label_names": labels}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model(torch.stack([transform(as_loaded(file)) for file in FILES])).softmax(1)
    found = answers(convert(), FILES)
    np.testing.assert_allclose(found["scores"], expected, atol=1e-6)
    assert list(found["label"]) == [labels[index] for index in expected.argmax(1)]


def test_an_image_processor_that_does_more_is_refused(folder, convert):
    padded = {"do_pad": True, "pad_size": {"height": 40, "width": 40}}
    save_image_model(folder, {"image_processor_type": "ViTImageProcessor", "size": 32, **padded})
    assert "preprocessor_config.json" in refusal_of(convert)


def save_with_onnx(folder, opset=14, uses_mask=True):
    """The file takes INT32, needs token types and has a second output, as public ones may."""

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")

        def forward(self, ids, mask, types):
            result = self.model(ids.long(), mask if uses_mask else None, types.long())
            return result.pooler_output, result.last_hidden_state

    save_text_model(folder, transformers.AlbertModel)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    (folder / "onnx").mkdir()
    torch.onnx.export(
        Exported().eval(),
        (torch.ones(2, 5, dtype=torch.int32),) * 3,
        folder / "onnx/model.onnx",
        input_names=names,
        output_names=["embedding", "states"],
        dynamic_axes=dict.fromkeys(names, {0: "batch", 1: "length"}),
        opset_version=opset,
        dynamo=False,
    )
    (folder / "onnx/model_quantized.onnx").write_text("never read")


@pytest.mark.parametrize("opset", [12, 18])
def test_the_repositorys_graph_is_used_with_or_without_an_original(folder, convert, opset):
    save_with_onnx(folder, opset)
    graph = folder / "onnx/model.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="model.onnx_data")
    add_modules(folder, ("Pooling", {"embedding_dimension": 16, "pooling_mode": MODES}))
    facts = convert()
    assert facts["checked"].startswith("the repository's onnx/model.onnx, checked against the orig")
    assert_embeds_as_its_library(facts, folder)

    (folder / "model.safetensors").unlink()
    alone = convert()
    assert "checked against itself, since the repository has no safetensors" in alone["checked"]
    assert (answers(alone, TEXTS)["embedding"] == answers(facts, TEXTS)["embedding"]).all()


def test_a_graph_of_other_weights_is_replaced_by_an_export(folder, convert, capfd):
    save_with_onnx(folder)
    save_text_model(folder, transformers.AlbertModel, embedding_size=8)
    facts = convert()
    assert "its answers alone differ from the original's" in capfd.readouterr().err
    assert facts["checked"].startswith("a traced export")
    assert_embeds_as_its_library(facts, folder)


def test_a_graph_that_ignores_the_mask_is_not_served(folder, convert):
    save_with_onnx(folder, uses_mask=False)
    (folder / "model.safetensors").unlink()
    assert "its answers in a batch differ" in refusal_of(convert)


def test_a_card_for_transformers_js_states_the_pooling(folder, convert):
    save_text_model(folder)
    (folder / "README.md").write_text("await extractor(text, { pooling: 'cls', normalize: true });")
    facts = convert()
    add_modules(folder, ("Pooling", {"embedding_dimension": 16, "pooling_mode": "cls"}))
    expected = SentenceTransformer(str(folder)).encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(answers(facts, TEXTS)["embedding"], expected, atol=1e-4)


def test_sharded_half_weights(folder, convert):
    model = transformers.AutoModel.from_pretrained(save_text_model(folder)).bfloat16()
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="3KB")
    found = answers(convert(), TEXTS)["embedding"]
    library = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32})
    np.testing.assert_allclose(found, library.encode(TEXTS), atol=1e-4)


def test_a_repositorys_code_is_never_run(folder, convert, tmp_path):
    save_text_model(folder)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    amend(folder / "config.json", auto_map=code, _attn_implementation_internal="someone/kernel")
    assert convert()["task"] == "embedding"
    amend(folder / "config.json", architectures=["OwnModel"])
    assert "own code (auto_map in config.json), which is never run" in refusal_of(convert)
    assert not (tmp_path / "ran").exists()


def set_in(file, **settings):
    return lambda folder: amend(folder / file, **settings)


def with_modules(*listed):
    return lambda folder: add_modules(folder, *listed)


def without(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def with_pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def with_pickled_dense(folder):
    add_modules(folder, MEAN, ("Dense", {}))
    (folder / "2_Dense/pytorch_model.bin").touch()


def with_pickled_shard(folder):
    with_pickle(folder)
    write(folder / "model.safetensors.index.json", {"weight_map": {"w": "pytorch_model.bin"}})


def with_file(name, value):
    return lambda folder: write(add_modules(folder, MEAN) / name, value)


@pytest.fixture(scope="module")
def sound_folder(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("sound"))


FAULTS = {
    "only in pytorch_model.bin, a pickle": with_pickle,
    "only in 2_Dense/pytorch_model.bin, a pickle": with_pickled_dense,
    "lists pytorch_model.bin": with_pickled_shard,
    "it has no weights": without("model.safetensors"),
    "it has no config.json": without("config.json"),
    "it has no tokenizer.json or vocabulary": without("tokenizer.json"),
    "config.json is not valid JSON": lambda folder: (folder / "config.json").write_text("{"),
    "config.json must hold a JSON object": with_file("config.json", []),
    "model.safetensors is damaged": lambda folder: (folder / "model.safetensors").write_text("a"),
    "there is no such folder": shutil.rmtree,
    "its weights lack classifier.bias": set_in("config.json", architectures=[CLASSIFIER.__name__]),
    "does not know the model_type novel": set_in("config.json", model_type="novel"),
    "the setting quantization_config": set_in("config.json", quantization_config={"bits": 4}),
    "position_embedding_type alibi": set_in("config.json", position_embedding_type="alibi"),
    "tokenizer_config.json names the repository's own code": set_in(
        "tokenizer_config.json", tokenizer_class="Own", auto_map={"AutoTokenizer": ["a.Own", None]}
    ),
    "the module LSTM": with_modules(MEAN, ("LSTM", {})),
    "a model without Pooling": with_modules(),
    "the pooling mode median": with_modules(("Pooling", {"pooling_mode": "median"})),
    "1_Pooling/config.json: the setting sharpness": with_modules(("Pooling", {"sharpness": 2})),
    "the module own.Model, which is remote code": with_file(
        "modules.json", [{"type": "own.Model"}]
    ),
    "max_seq_length must be a whole number": with_file(
        "sentence_bert_config.json", {"max_seq_length": "256"}
    ),
    "the setting model_args": with_file("sentence_bert_config.json", {"model_args": {"a": 1}}),
    "its kind is SparseEncoder": with_file(
        "config_sentence_transformers.json", {"model_type": "SparseEncoder"}
    ),
}


@pytest.mark.parametrize("words", FAULTS)
def test_what_cannot_be_followed_is_refused_by_name(folder, convert, sound_folder, words):
    shutil.copytree(sound_folder, folder)
    FAULTS[words](folder)
    assert words in refusal_of(convert)
    assert not list(folder.parent.glob("cache/*/*/*/"))


def test_samples_are_requests_that_the_model_takes(folder, convert):
    save_text_model(folder, CLASSIFIER, num_labels=1)
    facts = convert()
    with open(f"{facts['folder']}/samples.json") as file:
        requests = [entry["text"] for entry in json.load(file)["data"]]
    rows = [np.array(text["content"], object).reshape(text["shape"]) for text in requests]
    assert len(set(answers(facts, np.concatenate(rows))["score"])) > len(requests)

"""Reads what a model's small files say, and refuses what cannot be served, before any weights."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from cotenant_hub import kinds, packages
from cotenant_hub.messages import Refusal, log
from cotenant_hub.sources import Source

# In the order in which sentence-transformers joins them, under the keys of its older layout.
_POOLING_KEYS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Sigmoid", "Tanh", "ReLU", "GELU", "SiLU")
_NAMED_VALUES = ("module_input_name", "module_output_name")
_MODULE_KEYS = {
    "Pooling": {*_POOLING_KEYS, "pooling_mode", "include_prompt"}
    | {"embedding_dimension", "word_embedding_dimension"},
    "Dense": {"in_features", "out_features", "bias", "activation_function", "use_residual"},
    "LayerNorm": {"dimension"},
    "Normalize": set(),
    "Dropout": {"dropout"},
}
# The last three do not change what `encode` gives.
_TRANSFORMER_KEYS = {
    *("max_seq_length", "do_lower_case", "transformer_task", "modality_config"),
    *("module_output_name", "unpad_inputs", "query_length", "document_length"),
}


@dataclass
class Step:
    """A module of sentence-transformers that follows the pooling."""

    kind: str
    weights: str = ""  # The name of its file.
    activation: str = "Identity"
    has_residual: bool = False


@dataclass
class Layout:
    task: str
    config: dict[str, Any]
    folder: str = ""  # The prefix of the network's files.
    weights: list[str] = field(default_factory=list)  # Files of safetensors, and their index.
    onnx: list[str] = field(default_factory=list)  # The graph, then its external data.
    preparation: list[str] = field(default_factory=list)  # The tokenizer's files, or the like.

    max_tokens: int | None = None  # It overrides the tokenizer's.
    lower_case: bool = False
    prompt: str = ""

    pooling: list[str] = field(default_factory=list)  # Empty if the network gives logits.
    pools_prompt: bool = True
    steps: list[Step] = field(default_factory=list)
    dimensions: int | None = None  # The embedding is cut to so many.
    activation: str = "Identity"  # Of the logits. It may also be Softmax.
    labels: list[str] = field(default_factory=list)

    @property
    def takes_images(self) -> bool:
        return self.task == kinds.IMAGE_CLASSIFICATION

    @property
    def files(self) -> list[str]:
        """Those that converting it may read."""
        of_steps = [step.weights for step in self.steps if step.weights]
        return [*self.preparation, *self.weights, *self.onnx, *of_steps]

    @property
    def packages(self) -> list[str]:
        """The modules that converting it needs."""
        needed = [*(packages.FOR_IMAGES if self.takes_images else packages.FOR_TEXTS)]
        needed += packages.FOR_CONVERTING
        has_json = f"{self.folder}tokenizer.json" in self.preparation
        if not has_json and any(name.endswith(".model") for name in self.preparation):
            needed.append("sentencepiece")
        if kinds.is_timm(self.config):
            needed += ["torch", "timm"]
        return needed if self.onnx else [*needed, "torch"]


def _unsupported(file: str, what: str) -> Refusal:
    return Refusal(f"{file}: {what} is not supported; serve this as a Python model (a model.py)")


def _pickle_refusal(name: str) -> Refusal:
    return Refusal(
        f"its weights are only in {name}, a pickle, which is never loaded since it can run code; "
        "choose a revision that has model.safetensors, or if you trust the file, load it with its "
        "own library, save it again as safetensors and give that folder"
    )


def _activation(path: Any, file: str) -> str:
    name = str(path).rpartition(".")[2]
    if not str(path).startswith("torch.") or name not in _ACTIVATIONS:
        raise _unsupported(file, f"the activation {path}")
    return name


def _count(settings: dict[str, Any], key: str, file: str) -> int | None:
    value = settings.get(key)
    if value is not None and (type(value) is not int or value < 1):
        raise Refusal(f"{file}: {key} must be a whole number above 0, and is {value!r}")
    return value


def _refuse_other_keys(settings: dict[str, Any], known: set[str], file: str) -> None:
    for key, value in settings.items():
        if value and key not in known:
            raise _unsupported(file, f"the setting {key}")


def _read_transformer(source: Source, layout: Layout) -> None:
    pattern = re.compile(re.escape(layout.folder) + r"sentence_[\w-]+_config\.json")
    for file in sorted(filter(pattern.fullmatch, source.names))[:1]:
        settings = source.read_json(file)
        _refuse_other_keys(settings, _TRANSFORMER_KEYS, file)
        task = settings.get("transformer_task", "feature-extraction")
        if task not in ("feature-extraction", "sequence-classification"):
            raise _unsupported(file, f"the transformer_task {task}")
        for modality, call in settings.get("modality_config", {}).items():
            output = call.get("method_output_name")
            if modality != "text" or output not in ("last_hidden_state", "logits"):
                raise _unsupported(file, f"the modality {modality} with the output {output}")
        layout.max_tokens = _count(settings, "max_seq_length", file)
        layout.lower_case = bool(settings.get("do_lower_case"))


def _read_pooling(settings: dict[str, Any], file: str, layout: Layout) -> None:
    older = [mode for key, mode in _POOLING_KEYS.items() if settings.get(key)]
    modes = settings.get("pooling_mode") or older or "mean"
    layout.pooling = [modes] if isinstance(modes, str) else modes
    layout.pools_prompt = settings.get("include_prompt", True)
    for mode in layout.pooling:
        if mode not in _POOLING_KEYS.values():
            raise _unsupported(file, f"the pooling mode {mode}")


def _read_module(source: Source, kind: str, folder: str, layout: Layout) -> None:
    file = f"{folder}config.json"
    if kind not in _MODULE_KEYS or (kind == "Pooling") == bool(layout.pooling):
        raise _unsupported("modules.json", f"the module {kind}, in that place,")
    if file not in source.names and kind in ("Pooling", "Dense"):
        raise Refusal(f"{file} is missing, though modules.json lists that module")
    settings = source.read_json(file) if folder else {}
    for key in _NAMED_VALUES:
        if settings.pop(key, None) not in (None, "sentence_embedding", "scores"):
            raise _unsupported(file, f"the setting {key}")
    _refuse_other_keys(settings, _MODULE_KEYS[kind], file)
    if kind == "Pooling":
        _read_pooling(settings, file, layout)
    elif kind == "Normalize":
        layout.steps.append(Step(kind))
    elif kind != "Dropout":
        step = Step(kind, f"{folder}model.safetensors")
        if step.weights not in source.names:
            if f"{folder}pytorch_model.bin" in source.names:
                raise _pickle_refusal(f"{folder}pytorch_model.bin")
            raise Refusal(f"{step.weights} is missing, though modules.json lists that module")
        if kind == "Dense":
            step.activation = _activation(settings.get("activation_function", "torch.Tanh"), file)
            step.has_residual = bool(settings.get("use_residual"))
        layout.steps.append(step)


def _read_config(source: Source, folder: str) -> dict[str, Any]:
    if f"{folder}config.json" in source.names:
        return source.read_json(f"{folder}config.json")
    if "adapter_config.json" in source.names:
        raise Refusal(
            "it is a PEFT adapter; merge it into its base model with merge_and_unload(), save "
            "that, and give the folder"
        )
    if "model_index.json" in source.names:
        raise kinds.other_kind("text-to-image", "a diffusers pipeline")
    if any(name.endswith(".gguf") for name in source.names):
        raise kinds.other_kind("text-generation", "GGUF files")
    raise Refusal(
        f"it has no {folder}config.json, so it is not a model that transformers, "
        "sentence-transformers or timm saved; to serve an ONNX or PyTorch file, give its own path"
    )


def _read_modules(source: Source, settings: dict[str, Any]) -> Layout:
    """A model that sentence-transformers saved. `settings` are those of the whole model."""
    model_type = settings.get("model_type", "SentenceTransformer")
    if model_type not in ("SentenceTransformer", "CrossEncoder"):
        raise kinds.other_kind(model_type, "by config_sentence_transformers.json")
    modules = []
    for module in source.read_json("modules.json", list):
        if not isinstance(module, dict) or "type" not in module:
            raise Refusal("modules.json: each module must be an object with a type")
        name, folder = str(module["type"]), str(module.get("path", "")).strip("./")
        if not name.startswith("sentence_transformers."):
            raise _unsupported("modules.json", f"the module {name}, which is remote code,")
        modules.append((name.rpartition(".")[2], folder and f"{folder}/"))
    first, folder = modules[0] if modules else ("none", "")
    if first != "Transformer":
        raise _unsupported("modules.json", f"the first module, {first},")
    layout = Layout(kinds.EMBEDDING, _read_config(source, folder), folder)
    _read_transformer(source, layout)
    for kind, folder in modules[1:]:
        _read_module(source, kind, folder, layout)
    if model_type == "CrossEncoder":
        has_classes = not layout.pooling and len(kinds.labels_of(layout.config)) > 1
        layout.task = kinds.TEXT_CLASSIFICATION if has_classes else kinds.RERANKING
    elif not layout.pooling:
        raise _unsupported("modules.json", "a model without Pooling")
    layout.prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""
    layout.dimensions = _count(settings, "truncate_dim", "config_sentence_transformers.json")
    return layout


def _read_plain(source: Source) -> Layout:
    config = _read_config(source, "")
    card = ""
    if "README.md" in source.names:
        card = source.fetch("README.md").read_text("utf-8-sig", errors="replace")
    tag = re.search(r"""^pipeline_tag:\s*["']?([\w-]+)""", card, re.MULTILINE)
    task = kinds.task_of(config, tag[1] if tag else "", "preprocessor_config.json" in source.names)
    layout = Layout(task, config)
    if task == kinds.EMBEDDING:
        # A repository for Transformers.js states its pooling only in its card's example.
        example = re.search(r"""pooling: ["'](mean|cls)["'](,\s*normalize: true)?""", card)
        layout.pooling = [example[1] if example else "mean"]
        layout.steps = [Step("Normalize")] if example and example[2] else []
        log(
            f"there is no modules.json, so the embedding is by {layout.pooling[0]} pooling, "
            f"{'' if layout.steps else 'not '}normalised, as "
            + ("in its card's example" if example else "sentence-transformers would make it")
        )
    return layout


def _reranker_activation(config: dict[str, Any], settings: dict[str, Any]) -> str:
    if settings.get("activation_fn"):
        return _activation(settings["activation_fn"], "config_sentence_transformers.json")
    path = (config.get("sentence_transformers") or {}).get("activation_fn")
    path = path or config.get("sbert_ce_default_activation_function")
    return _activation(path, "config.json") if path else "Sigmoid"


def _classifier_activation(layout: Layout) -> str:
    """As the pipelines of transformers choose it."""
    problem = layout.config.get("problem_type")
    if problem == "regression" and not layout.takes_images:
        return "Identity"
    is_each_apart = problem == "multi_label_classification" or len(layout.labels) == 1
    return "Sigmoid" if is_each_apart else "Softmax"


def _find_weights(source: Source, layout: Layout) -> None:
    whole = f"{layout.folder}model.safetensors"
    index = f"{whole}.index.json"
    if whole in source.names:
        layout.weights = [whole]
    elif index in source.names:
        shards = set(source.read_json(index).get("weight_map", {}).values())
        layout.weights = [index, *sorted(layout.folder + shard for shard in shards)]
        for name in layout.weights[1:]:
            if name not in source.names or not name.endswith(".safetensors"):
                raise Refusal(f"{index} lists {name}, which is missing or is not safetensors")
    for graph in (f"{layout.folder}onnx/model.onnx", f"{layout.folder}model.onnx"):
        if graph in source.names and not layout.onnx:
            layout.onnx = sorted(name for name in source.names if name.startswith(graph))
    if layout.weights or layout.onnx:
        return
    for name in sorted(source.names, key=len):
        if re.search(r"model.*\.(bin|pt|pth|ckpt|pkl)$", name) and "openvino" not in name:
            raise _pickle_refusal(name)
    raise Refusal(f"it has no weights: neither {whole} nor onnx/model.onnx is among its files")


def _find_preparation(source: Source, layout: Layout) -> None:
    def present(*names: str) -> list[str]:
        return [path for name in names if (path := layout.folder + name) in source.names]

    if layout.takes_images:
        layout.preparation = present("preprocessor_config.json")
        if not layout.preparation and not kinds.is_timm(layout.config):
            raise Refusal("it has no preprocessor_config.json; save its image processor with it")
        return
    vocabulary = present("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt")
    vocabulary += present("spiece.model", "spm.model", "sentencepiece.bpe.model", "tokenizer.model")
    if not vocabulary:
        raise Refusal("it has no tokenizer.json or vocabulary; save its tokenizer with it")
    settings = present("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
    layout.preparation = vocabulary + settings


def read_layout(source: Source) -> Layout:
    settings = {}
    if "modules.json" in source.names:
        settings = source.read_json("config_sentence_transformers.json")
        layout = _read_modules(source, settings)
    else:
        layout = _read_plain(source)
    if layout.config.get("quantization_config"):
        raise _unsupported("config.json", "the setting quantization_config")
    if layout.task == kinds.RERANKING:
        layout.activation = _reranker_activation(layout.config, settings)
    elif layout.task != kinds.EMBEDDING:
        layout.labels = kinds.labels_of(layout.config)
        layout.activation = _classifier_activation(layout)
    _find_weights(source, layout)
    _find_preparation(source, layout)
    return layout

"""Which task a model's files describe, and what to do with a model of another kind."""

from __future__ import annotations

import re
from typing import Any

from cotenant_hub.messages import Refusal

EMBEDDING = "embedding"
RERANKING = "reranking"
TEXT_CLASSIFICATION = "text-classification"
IMAGE_CLASSIFICATION = "image-classification"

_WRAP_IT = "serve it as a Python model (a model.py), or export it to ONNX and give that file's path"
_INSTEAD = {
    "text-generation": "serve it with a language-model engine such as vLLM or llama.cpp, or as a "
    "Python model (a model.py)",
    "fill-mask": "for embeddings, choose a model that was trained for them, such as "
    "hf://sentence-transformers/all-MiniLM-L6-v2, or save this one with sentence-transformers and "
    f"give that folder; otherwise {_WRAP_IT}",
}

# The hub's name for each other kind, plain words for it, and how its classes are named.
_OTHER_KINDS = [
    ("automatic-speech-recognition", "speech recognition", r"ForCTC|Whisper|Speech2Text|Moonshine"),
    ("text-to-speech", "speech synthesis", r"TextToSpeech|Vits|Bark"),
    ("audio-classification", "classifying sound", r"ForAudio|(Wav2Vec2|Hubert|WavLM).*Classif"),
    ("image-to-text", "describing or reading images", r"VisionEncoderDecoder|Blip"),
    ("text-generation", "text generation", r"CausalLM|LMHead|ConditionalGeneration|MarianMT"),
    ("token-classification", "token classification or NER", r"ForTokenClassification"),
    ("question-answering", "extractive question answering", r"QuestionAnswering"),
    ("multiple-choice", "choosing among answers", r"ForMultipleChoice"),
    ("object-detection", "object detection", r"ObjectDetection"),
    ("image-segmentation", "image segmentation", r"Segmentation"),
    ("depth-estimation", "depth estimation", r"ForDepthEstimation"),
    ("video-classification", "classifying video", r"ForVideoClassification"),
    ("zero-shot-image-classification", "matching images with texts", r"(CLIP|Siglip2?)Model"),
    ("fill-mask", "a masked language model", r"ForMaskedLM|ForPreTraining"),
]


def other_kind(kind: str, evidence: str) -> Refusal:
    return Refusal(
        f"its kind is {kind} ({evidence}), and a hub model must be for embeddings, reranking, or "
        f"text or image classification; {_INSTEAD.get(kind, _WRAP_IT)}"
    )


def architecture_of(config: dict[str, Any]) -> str:
    return str((config.get("architectures") or [""])[0])


def is_timm(config: dict[str, Any]) -> bool:
    return "architecture" in config and config.get("model_type") in (None, "timm_wrapper")


def labels_of(config: dict[str, Any]) -> list[str]:
    """As transformers names them."""
    named = config.get("id2label")
    if not named:
        count = config.get("num_labels", config.get("num_classes", 2))
        return [f"LABEL_{index}" for index in range(count)]
    if set(named) != {str(index) for index in range(len(named))}:
        raise Refusal(f"config.json: id2label must have the keys 0 to {len(named) - 1}")
    return [str(named[str(index)]) for index in range(len(named))]


def _scores_pairs(config: dict[str, Any], tag: str) -> bool:
    """One label is a reranker's, unless the files say that it stands for something else."""
    labels = labels_of(config)
    if len(labels) != 1:
        return False
    marks = {"sentence_transformers", "sbert_ce_default_activation_function"} & set(config)
    if marks or tag == "text-ranking":
        return True
    return labels == ["LABEL_0"] and not config.get("problem_type")


def task_of(config: dict[str, Any], tag: str, has_preprocessor: bool) -> str:
    """For a model without modules.json. `tag` is the pipeline_tag of its card, if it has one."""
    if is_timm(config):
        if config.get("num_classes") == 0:
            raise other_kind("image-feature-extraction", "it has no classifier")
        return IMAGE_CLASSIFICATION
    name = architecture_of(config)
    is_said_to_embed = tag in ("sentence-similarity", "feature-extraction")
    for kind, words, pattern in _OTHER_KINDS:
        if re.search(pattern, name) and not (kind == "fill-mask" and has_preprocessor):
            if kind == "fill-mask" and is_said_to_embed:
                return EMBEDDING
            raise other_kind(kind, f"{words}: {name}")
    if name.endswith("ForSequenceClassification"):
        return RERANKING if _scores_pairs(config, tag) else TEXT_CLASSIFICATION
    if "ForImageClassification" in name:
        return IMAGE_CLASSIFICATION
    is_bare = not name or name.endswith("Model")
    if tag in (TEXT_CLASSIFICATION, IMAGE_CLASSIFICATION, "text-ranking"):
        raise Refusal(
            f"its card says {tag}, but its architecture, {name or 'unstated'}, is not one of the "
            f"classifiers of transformers; {_WRAP_IT}"
        )
    if not is_bare or (tag and not is_said_to_embed):
        raise other_kind(tag or "unknown", name or "by its card")
    if has_preprocessor or "image_size" in config:
        raise other_kind("feature extraction from images or sound", f"{name} has no classifier")
    if config.get("is_encoder_decoder") and "Encoder" not in name:
        raise other_kind("text-generation", f"an encoder and a decoder: {name}")
    return EMBEDDING

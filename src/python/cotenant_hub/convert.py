"""Fills a cache entry: makes a graph in the best way that passes the check."""

from __future__ import annotations

import json
import shutil
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import safetensors.numpy
import transformers

from cotenant_hub import bert, check, kinds, networks, packages
from cotenant_hub.cache import Facts
from cotenant_hub.graph import Graph
from cotenant_hub.heads import Head
from cotenant_hub.layout import Layout
from cotenant_hub.messages import Refusal, log, summary
from cotenant_hub.sources import Source

# A graph, the name of its states or logits, and their width, or 0 if that is not known.
Network = tuple[Graph, str, int]

# Keys by which a configuration has transformers fetch code, or open other files.
_UNSAFE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "transformers_weights")
_PACKED = "an export that skips padding"
_NO_TORCH = "PyTorch is not installed"


def _without_unsafe_keys(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unsafe_keys(value) if type(value) is dict and key != "label2id" else value
        for key, value in settings.items()
        if not any(word in key for word in _UNSAFE_KEYS) and not key.endswith(("_file", "_files"))
    }


def _refuse_remote_preparation(source: Source, layout: Layout) -> None:
    for name in layout.preparation:
        settings = source.read_json(name) if name.endswith("config.json") else {}
        own = settings.get("tokenizer_class") or settings.get("image_processor_type") or ""
        if "auto_map" in settings and not hasattr(transformers, own.removesuffix("Fast")):
            raise Refusal(
                f"{name} names the repository's own code (auto_map), which is never run; serve "
                "this as a Python model (a model.py)"
            )


def _show(source: Source, names: list[str], files: Path) -> None:
    """Puts files in the folder that the libraries read, where they find nothing else."""
    for name in names:
        shown = files / Path(name).name
        if name.endswith("config.json"):
            shown.write_text(json.dumps(_without_unsafe_keys(source.read_json(name))))
        else:
            shown.symlink_to(source.fetch(name).resolve())


def _refuse_damaged(source: Source, names: list[str]) -> None:
    for name in (name for name in names if name.endswith(".safetensors")):
        try:
            safetensors.safe_open(source.fetch(name), "numpy")
        except safetensors.SafetensorError as error:
            raise Refusal(
                f"{name} is damaged, or is only a pointer of Git LFS ({summary(error)})"
            ) from None


def _why_no_original(layout: Layout) -> str:
    """Empty if the original can be loaded."""
    config = layout.config
    if not layout.weights:
        return "the repository has no safetensors"
    if kinds.is_timm(config):
        return ""
    is_known = config.get("model_type") in transformers.CONFIG_MAPPING
    if "auto_map" in config and not (
        is_known and hasattr(transformers, kinds.architecture_of(config))
    ):
        return "it needs the repository's own code (auto_map in config.json), which is never run"
    if not is_known:
        return (
            f"transformers {transformers.__version__} does not know the model_type "
            f"{config.get('model_type')} of config.json"
        )
    positions = config.get("position_embedding_type")
    if config["model_type"] in bert.FAMILIES and positions not in (None, "absolute"):
        return f"the position_embedding_type {positions} of config.json is not supported"
    return "" if packages.is_installed("torch") else _NO_TORCH


class _Conversion:
    def __init__(self, source: Source, layout: Layout, folder: Path, scratch: Path) -> None:
        self.source = source
        self.layout = layout
        self.path = folder / "model.onnx"
        self.scratch = scratch
        self.why_no_original = _why_no_original(layout)
        if self.why_no_original and not layout.onnx:
            raise Refusal(
                f"{self.why_no_original}; export it to onnx/model.onnx in a folder with its other "
                "files, or serve it as a Python model (a model.py)"
            )
        _refuse_remote_preparation(source, layout)
        files = scratch / "files"
        files.mkdir(parents=True)
        _show(source, [f"{layout.folder}config.json", *layout.preparation], files)
        self.preparation = self._open_preparation(files, folder)
        self.rows, self.tried = self.preparation.checked_rows()
        weights = [
            safetensors.numpy.load_file(source.fetch(step.weights)) if step.weights else {}
            for step in layout.steps
        ]
        self.head = Head(layout, weights, self.preparation.prompt_tokens)
        self.original: Any = None
        self.expected = None
        self.width = len(layout.labels) or 1
        if layout.pooling:
            stated = (layout.config.get(key) for key in ("hidden_size", "dim", "d_model", "n_embd"))
            self.width = next(filter(None, stated), 0)
        if not self.why_no_original:
            from cotenant_hub.originals import Original

            _refuse_damaged(source, layout.weights)
            _show(source, layout.weights, files)
            transformers.logging.disable_progress_bar()
            self.original = Original(files, layout, self.preparation.input_names)
            results = [self.original.run(row) for row in self.rows]
            self.expected = check.through_head(self.head, self.rows, results)
            self.width = results[0].shape[-1]

    def _open_preparation(self, files: Path, folder: Path) -> Any:
        if not self.layout.takes_images:
            from cotenant_hub.tokenizing import TextPreparation

            return TextPreparation(files, self.layout, folder)
        from cotenant_hub.processors import ImagePreparation, timm_labels

        if kinds.is_timm(self.layout.config):
            self.layout.labels = timm_labels(self.layout.config)
        return ImagePreparation(files, self.layout, folder)

    def _write_bert(self) -> Network:
        g = Graph()
        self.preparation.declare(g)
        layout = self.layout
        result = bert.write(
            g,
            self.original.model,
            "token_type_ids" in self.preparation.input_names,
            self.preparation.max_tokens,
            keeps_first=layout.pooling in ([], ["cls"]) and layout.pools_prompt,
        )
        return g, result, self.width

    def _adopt(self, model: Any) -> Network:
        preparation = self.preparation
        return networks.adopt(
            model, preparation.input_names, preparation.declare, bool(self.layout.pooling)
        )

    def _read_file(self) -> Network:
        # The hub's cache holds links, which onnx does not follow to external data.
        copies = self.scratch / "copies"
        copies.mkdir()
        for name in self.layout.onnx:
            shutil.copyfile(self.source.fetch(name), copies / Path(name).name)
        return self._adopt(onnx.load(copies / "model.onnx"))

    def _export(self, by_tracing: bool) -> Network:
        if not by_tracing:
            packages.require(["onnxscript"])
        folder = self.scratch / ("traced" if by_tracing else "exported")
        return self._adopt(
            self.original.export(self.preparation.join(self.rows[:2]), folder, by_tracing)
        )

    def _ways(self) -> Iterator[tuple[str, Callable[[], Network]]]:
        """The best first."""
        if self.original and not self.layout.takes_images and bert.can_write(self.original.model):
            yield _PACKED, self._write_bert
        if self.layout.onnx:
            yield f"the repository's {self.layout.onnx[0]}", self._read_file
        if self.original:
            yield "a traced export", partial(self._export, by_tracing=True)
            yield "an export by torch.export", partial(self._export, by_tracing=False)

    def _save(self, make: Callable[[], Network]) -> None:
        g, result, width = make()
        if not (width or self.width):
            raise Refusal("neither it nor config.json (hidden_size) states its output's width")
        self.head.add_to(g, result, width or self.width)
        g.save(self.path)

    def run(self) -> str:
        """Leaves the graph at `path`, and says what it is and how it was checked."""
        are_probabilities = self.layout.activation in ("Softmax", "Sigmoid")
        failures = []
        for way, make in self._ways():
            log(f"making the graph from {way}")
            try:
                self._save(make)
                difference = check.check(
                    self.path, self.rows, self.preparation.join, self.expected, are_probabilities
                )
            except OSError:
                raise
            except Exception as error:  # Exporters and ONNX Runtime raise many kinds.
                failures.append(f"{way} cannot be used: {summary(error)}")
                log(failures[-1])
                continue
            against = "the original" if self.original else f"itself, since {self.why_no_original}"
            return (
                f"{way}, checked against {against}: within {difference:.1g} on {self.tried}; "
                "preparation gives the same inputs as the model's own library"
            )
        if self.why_no_original == _NO_TORCH:
            packages.require(["torch"])
        raise Refusal("; ".join(failures))


def convert(source: Source, layout: Layout, folder: Path) -> Facts:
    warnings.simplefilter("ignore")
    conversion = _Conversion(source, layout, folder, folder / "scratch")
    checked = conversion.run()
    log(f"using {checked}")
    shutil.rmtree(folder / "scratch")
    preparation = conversion.preparation
    (folder / "samples.json").write_text(json.dumps({"data": preparation.samples}))
    return {
        "task": layout.task,
        "max_tokens": preparation.max_tokens,
        "pad_id": preparation.pad_id,
        "skips_padding": checked.startswith(_PACKED),
        "checked": checked,
    }

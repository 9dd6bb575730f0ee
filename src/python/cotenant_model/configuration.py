"""A model's configuration, as its `auto_complete_config` leaves it, and `initialize`'s argument."""

from __future__ import annotations

import json
from typing import Any

from cotenant_model.messages import Opening, Refusal
from triton_python_backend_utils import ModelConfig, using_decoupled_model_transaction_policy
from triton_python_backend_utils._errors import NO_DECOUPLED_MODELS

Config = dict[str, Any]

# Triton writes out every field, and models read them without a default.
_TENSOR_DEFAULTS = {"is_shape_tensor": False, "is_non_linear_format_io": False}
_DEFAULTS: dict[str, Config] = {
    "input": {"format": "FORMAT_NONE", "allow_ragged_batch": False, "optional": False},
    "output": {"label_filename": ""},
}
_BATCHING_DEFAULTS = {
    "max_queue_delay_microseconds": 0,
    "preserve_ordering": False,
    "priority_levels": 0,
    "default_priority_level": 0,
    "priority_queue_policy": {},
}


def _fill_defaults(config: Config) -> None:
    for side, defaults in _DEFAULTS.items():
        config[side] = [{**_TENSOR_DEFAULTS, **defaults, **tensor} for tensor in config[side]]
    if "dynamic_batching" in config:
        sizes = [config["max_batch_size"]] if config["max_batch_size"] else []
        defaults = {"preferred_batch_size": sizes, **_BATCHING_DEFAULTS}
        config["dynamic_batching"] = defaults | config["dynamic_batching"]


def refuse_unsupported(config: Config) -> None:
    if using_decoupled_model_transaction_policy(config):
        raise Refusal(f"its model_transaction_policy is decoupled, and {NO_DECOUPLED_MODELS}")
    if "sequence_batching" in config:
        raise Refusal("it has sequence_batching, and sequence models are not supported")


def complete(model_class: Any, given: str) -> Config:
    completed = ModelConfig(given)
    if hasattr(model_class, "auto_complete_config"):
        completed = model_class.auto_complete_config(completed)
        if not isinstance(completed, ModelConfig):
            raise Refusal(
                "auto_complete_config must return the ModelConfig that it is given, not "
                + type(completed).__name__
            )
        _fill_defaults(completed.as_dict())
    return json.loads(str(completed))


def initialize_arguments(opening: Opening, config: Config) -> dict[str, str]:
    name = opening.context.get("model_name", "")
    group = (config.get("instance_group") or [{}])[0]
    return {
        "model_config": json.dumps(config, separators=(",", ":"), ensure_ascii=False),
        "model_instance_kind": "GPU" if opening.on_gpu else "CPU",
        "model_instance_name": f"{group.get('name') or name}_0",
        "model_instance_device_id": opening.context.get("model_instance_device_id", "0"),
        "model_repository": opening.context.get("model_repository", ""),
        "model_version": opening.context.get("model_version", "1"),
        "model_name": name,
    }

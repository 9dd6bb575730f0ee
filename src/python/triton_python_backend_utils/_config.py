"""Reading a model's configuration, and completing it in `auto_complete_config`."""

from __future__ import annotations

import json
from typing import Any

Config = dict[str, Any]


def _named(tensors: list[Config], name: str) -> Config | None:
    return next((tensor for tensor in tensors if tensor["name"] == name), None)


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    return _named(model_config.get("input", []), name)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    return _named(model_config.get("output", []), name)


def using_decoupled_model_transaction_policy(model_config: Config) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled", False))


class ModelConfig:
    """Fills in what the configuration leaves open. Contradicting it raises ValueError."""

    def __init__(self, model_config_json: str) -> None:
        self._model_config: Config = json.loads(model_config_json)  # Models use it by this name.
        self._model_config.setdefault("max_batch_size", 0)
        self._model_config.setdefault("input", [])
        self._model_config.setdefault("output", [])

    def __str__(self) -> str:
        return json.dumps(self._model_config)

    def as_dict(self) -> Config:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        configured = self._model_config["max_batch_size"]
        if configured > max_batch_size:
            raise ValueError(
                f"the configuration has max_batch_size {configured}, but the model takes at most "
                f"{max_batch_size}"
            )
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in ("sequence_batching", "ensemble_scheduling"):
            if scheduler in self._model_config:
                raise ValueError(f"the configuration has {scheduler}, so not dynamic_batching")
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Config) -> None:
        for key, value in transaction_policy_dict.items():
            if key != "decoupled":
                raise ValueError(f"a transaction policy has only 'decoupled', and no '{key}'")
            policy = self._model_config.setdefault("model_transaction_policy", {})
            if policy.setdefault(key, value) != value:
                raise ValueError(f"the configuration already has decoupled: {policy[key]}")

    def add_input(self, input: Config) -> None:
        self._add("input", input, optional_keys=("optional",))

    def add_output(self, output: Config) -> None:
        self._add("output", output, optional_keys=())

    def _add(self, side: str, tensor: Config, optional_keys: tuple[str, ...]) -> None:
        subject = f"{side} '{tensor.get('name', '')}'"
        required_keys = ("name", "data_type", "dims")
        for key in tensor:
            if key not in required_keys + optional_keys:
                raise ValueError(f"{subject} cannot be given '{key}' by auto_complete_config")
        for key in required_keys:
            if key not in tensor:
                raise ValueError(f"{subject} has no '{key}'")
        tensor = {**tensor, "dims": [int(size) for size in tensor["dims"]]}
        configured = _named(self._model_config[side], tensor["name"])
        if configured is None:
            self._model_config[side].append(tensor)
            return
        for key, value in tensor.items():
            given = configured.get(key)
            if given not in (None, "TYPE_INVALID", []) and given != value:
                raise ValueError(
                    f"{subject} has {key} {given} in the configuration, but {value} in the model"
                )
        configured.update(tensor)

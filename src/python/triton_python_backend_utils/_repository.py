"""What a model may ask about its own folder and the server's other models."""

from __future__ import annotations

from cotenant_model.messages import Call, Request

from . import _calls, _host
from ._errors import TritonModelException, checked_text


def get_model_dir() -> str:
    return _host.model_dir


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    """Outside `execute` the server may still be loading, so this says whether it will be ready."""
    model_name = checked_text(model_name, "model_name")
    if not _host.executing:
        return _host.repository is None or (_host.repository / model_name).is_dir()
    version = int(model_version) if model_version else -1
    return _calls.call(Call(model_name, Request({}, []), version, asks_readiness=True)).code == 0


def load_model(model_name: str, config: str = "", files: object = None) -> None:
    raise TritonModelException(
        f"a model cannot load another: have the server load '{model_name}', at its start or "
        "through the repository routes"
    )


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    raise TritonModelException(
        f"a model cannot unload another: unload '{model_name}' through the repository routes"
    )

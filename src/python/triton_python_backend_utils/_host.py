"""The one model that this process runs, and its server. `cotenant_model.instance` sets them."""

from __future__ import annotations

import os
from pathlib import Path

from cotenant_model.messages import Server

server: Server | None = None
model_dir = ""
repository: Path | None = None  # The Triton repository that the model is in, if any.
executing = False


def _forget_server() -> None:
    """A process that the model forks must not write to its parent's socket."""
    global server
    server = None


os.register_at_fork(after_in_child=_forget_server)

"""Runs the code in a page of the manual, as a reader would."""

import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

DEFAULT_PORTS = (8000, 8001)


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self) -> str | None:
        """A block that starts with a file's name, as a comment, is to be saved as that file."""
        found = re.match(r"# (\S+\.\w+)\n", self.text)
        return found[1] if found else None


def blocks_of(page: Path) -> list[Block]:
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [Block(*block) for block in found]


def script_of(blocks: Iterable[Block]) -> str:
    """The shell's commands, and in their places those that save the files."""
    return "".join(
        f"cat >{block.file_name} <<'END OF FILE'\n{block.text}END OF FILE\n"
        if block.file_name
        else block.text
        for block in blocks
        if block.file_name or block.language == "sh"
    )


def run_in_shell(script: str, folder: Path, env: Mapping[str, str], timeout_s: float = 600) -> str:
    """What the script printed. It must succeed. Whatever it leaves running is stopped."""
    for port in DEFAULT_PORTS:
        # The manual's commands would otherwise reach somebody else's server.
        socket.create_server(("127.0.0.1", port)).close()
    output = folder / "shell.log"
    env = {**env, "COTENANT_SOCKET": str(folder / "jobs.sock"), "no_proxy": "localhost,127.0.0.1"}
    stop = "trap 'kill $(jobs -p) 2>/dev/null || :; wait' EXIT\n"
    with output.open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", stop + script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(timeout_s)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    if shell.wait() != 0:
        raise RuntimeError(f"the shell ended with {shell.returncode}:\n{output.read_text()}")
    return output.read_text()

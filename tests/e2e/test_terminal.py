"""Jobs under a real shell on a pseudo-terminal."""

import os
import re
import select
import shlex
import signal
import subprocess
import time

import pytest
from watching import state_of

from harness.product import cotenant_json, wait_until


def heed_the_keys():
    """Tests started in the background inherit these as ignored, and a shell cannot undo that."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    def __init__(self):
        self.fd, other_end = os.openpty()
        self.shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            preexec_fn=heed_the_keys,
            stdin=other_end,
            stdout=other_end,
            stderr=other_end,
            env={**os.environ, "PS1": "", "HISTFILE": "/dev/null"},
        )
        os.close(other_end)
        self.seen = ""

    def type(self, text):
        os.write(self.fd, text.encode())

    def expect(self, pattern):
        def found():
            while select.select([self.fd], [], [], 0)[0]:
                self.seen += os.read(self.fd, 4096).decode()
            return re.search(pattern, self.seen)

        match = wait_until(found, f"{pattern!r} on the terminal", 15)
        self.seen = self.seen[match.end() :]
        return match

    def last_status(self):
        self.type("echo status=$?\n")
        return int(self.expect(r"status=(\d+)")[1])


@pytest.fixture
def terminal():
    made = Terminal()
    yield made
    os.close(made.fd)
    made.shell.wait(10)


@pytest.fixture
def server(serve):
    return serve("double")


def type_job(terminal, server, *command):
    terminal.type(shlex.join(server.run_command(*command)) + "\n")


def test_a_job_reads_from_its_terminal(terminal, server):
    type_job(terminal, server, "sh", "-c", 'test -t 0 && echo "ask"ing && read x && echo "got-$x"')
    terminal.expect("asking")
    terminal.type("it\n")
    terminal.expect("got-it")
    assert terminal.last_status() == 0


@pytest.mark.parametrize("paused", [False, True])
def test_ctrl_c_reaches_the_job_once(terminal, server, paused):
    script = 'n=0; trap "n=\\$((n+1))" INT; echo "u"p; until [ $n != 0 ]; do sleep 0.02; done'
    script += "; sleep 0.3; exit 4$n"
    type_job(terminal, server, "sh", "-c", script)
    terminal.expect("up\r")
    if paused:
        server.jobs("pause", "--all")
        time.sleep(0.2)
    terminal.type("\x03")
    assert terminal.last_status() == 41


@pytest.mark.parametrize("paused", [False, True])
def test_ctrl_z_holds_until_fg_whatever_the_server_says(terminal, server, beat, paused):
    job = beat()
    type_job(terminal, server, *job.command)
    job.wait_running()
    if paused:
        server.jobs("pause", "--all")
        job.wait_stopped()
    terminal.type("\x1a")
    terminal.expect("Stopped")
    for action in ("resume", "pause", "resume"):
        server.jobs(action, "--all")
        assert not job.moves_within(0.15)
    terminal.type("fg\n")
    job.wait_running()
    server.jobs("pause", "--all")
    job.wait_stopped()
    terminal.type("\x03")
    wait_until(lambda: state_of(job.pid) == "gone", "the job to end")
    assert terminal.last_status() == 130


def test_fg_does_not_lift_a_pause(terminal, server, beat):
    job = beat()
    type_job(terminal, server, *job.command)
    job.wait_running()
    server.jobs("pause", "--all")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg\n")
    time.sleep(0.5)
    assert not job.moves_within(0.3)


def test_a_script_with_job_control_never_takes_a_pause_for_an_end(terminal, serve, beat):
    server = serve("light")
    job = beat()
    type_job(terminal, server, "bash", "-c", f'set -m; {job.shell}; echo "ended"=$?')
    job.wait_running()
    cotenant_json("load", "--url", server.url, "--model", "light", "--rate", 200, "--seconds", 3)
    assert server.status()["devices"][0]["governor"]["asleep_s"] > 0
    job.end()
    assert terminal.expect(r"ended=(\d+)")[1] == "0"

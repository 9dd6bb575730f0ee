"""What counts as a job's memory, and when a shortage costs a job. Shortages are mock files."""

import os
import subprocess
import sys
import time

import pytest

from harness.product import wait_until

MIB = 1 << 20
needs_mounts = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount the mock files")

MAPPER = """
import mmap, os, sys, time
size = 80 << 20
file = os.open(sys.argv[1], os.O_RDONLY) if sys.argv[1] else -1  # That is shared memory.
mapped = mmap.mmap(file, size, prot=mmap.PROT_READ)
sum(mapped[i] for i in range(0, size, 4096))
time.sleep(1.5 if sys.argv[1] else 60)
"""

SAVER = """
import signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
held = b"x" * (int(sys.argv[1]) << 20)
print(flush=True)
signal.sigwait([signal.SIGTERM])
time.sleep(0.5)
print("saved")
"""


def seeing(mock, as_path):
    return ["unshare", "-m", "sh", "-c", f'mount --bind {mock} {as_path} && exec "$@"', "-"]


def start_saver(server, spawn, mib, options=()):
    words = server.run_command(sys.executable, "-S", "-c", SAVER, mib, options=options)
    job = spawn(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    job.stdout.readline()
    return job


def test_a_mapped_file_does_not_count_and_shared_memory_does(serve, spawn, tmp_path):
    if subprocess.check_output(["stat", "-fc%T", tmp_path], text=True) == "tmpfs\n":
        pytest.skip("files here are shared memory")
    server = serve("double")
    (tmp_path / "data").write_bytes(b"1" * 80 * MIB)
    jobs = [
        spawn(
            server.run_command(sys.executable, "-S", "-c", MAPPER, file, options=["--memory=40M"])
        )
        for file in (tmp_path / "data", "")
    ]
    assert [job.wait(30) for job in jobs] == [0, 75]


def test_a_child_that_has_yet_to_exec_does_not_double_its_parent(serve, spawn, tmp_path):
    # Opening the FIFO keeps the child in its parent's address space until there is a writer.
    os.mkfifo(tmp_path / "fifo")
    code = (
        "import os; held = b'x' * (40 << 20); print(flush=True); os.posix_spawnp('true', ['true'], "
        "os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'fifo', os.O_RDONLY, 0)]); os.wait()"
    )
    server = serve("double")
    words = server.run_command(sys.executable, "-S", "-c", code, options=["--memory=64M"])
    job = spawn(words, cwd=tmp_path, stdout=subprocess.PIPE)
    job.stdout.readline()
    wait_until(lambda: server.metric("job_memory_bytes") > 40 * MIB, "the job to be measured")
    time.sleep(0.6)
    assert server.metric("job_memory_bytes") < 64 * MIB
    (tmp_path / "fifo").write_text("")
    assert job.wait(10) == 0


def test_a_job_over_its_limit_has_its_whole_grace_while_memory_is_plentiful(serve, spawn):
    job = start_saver(serve("double"), spawn, 60, ["--memory", "40M", "--grace", 120])
    assert job.wait(30) == 75 and job.stdout.read() == "saved\n"
    assert "SIGKILL after 120 s" in job.stderr.read()


@needs_mounts
def test_a_container_full_of_clean_cache_admits_and_keeps_jobs(serve, spawn, tmp_path):
    cgroup = tmp_path / "cgroup"
    cgroup.mkdir()
    (cgroup / "memory.max").write_text(f"{2048 * MIB}\n")
    (cgroup / "memory.current").write_text(f"{2040 * MIB}\n")
    (cgroup / "memory.stat").write_text(f"inactive_file {MIB}\nactive_file {1700 * MIB}\n")
    server = serve("double", prefix=seeing(cgroup, "/sys/fs/cgroup"))
    assert spawn(server.run_command("sleep", 0.6, options=["--memory", "500M"])).wait(10) == 0


@needs_mounts
def test_a_shortage_costs_only_the_job_that_can_end_it(serve, spawn, tmp_path):
    meminfo = tmp_path / "meminfo"
    meminfo.touch()

    def set_free(mib):
        with meminfo.open("r+") as file:
            file.write(f"MemTotal: {64 << 20:12} kB\nMemAvailable: {mib << 10:12} kB\n")

    set_free(30_000)
    server = serve(
        "double", prefix=seeing(meminfo, "/proc/meminfo"), training={"memory_reserve": "1000M"}
    )
    small = [start_saver(server, spawn, 0) for _ in range(3)]
    large = start_saver(server, spawn, 100)
    wait_until(lambda: server.metric("job_memory_bytes") > 100 * MIB, "the jobs to be measured")
    set_free(100)
    time.sleep(1)
    assert server.metric("job_evictions_total") == 0
    set_free(920)
    assert large.wait(10) == 75 and large.stdout.read() == "saved\n"
    time.sleep(0.5)
    assert [job.poll() for job in small] == [None] * 3

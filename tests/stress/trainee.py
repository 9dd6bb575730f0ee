"""A job for the stress tests: `trainee.py HABIT`.

Each of its lasting processes prints its id, and works until standard input closes. So standard
output closes when all have ended, and never if one is left stopped.
"""

import os
import resource
import select
import signal
import sys
import threading

MOST_EATEN_MIB = 128


def work(then=lambda: None):
    os.write(1, b"%d\n" % os.getpid())
    while not select.select([0], [], [], 0.01)[0]:
        sum(range(20_000))
        then()


def fork(life):
    if child := os.fork():
        return child
    life()
    os._exit(0)


def detached():
    os.setsid()
    fork(work)


def in_own_group():
    os.setpgid(0, 0)
    work()


def threaded():
    threading.Thread(target=select.select, args=([0], [], []), daemon=True).start()
    work()


def forking():
    for life in (detached, in_own_group, threaded):
        fork(life)
    work(then=lambda: os.waitpid(fork(os.getpid), 0))


def crowding():
    for _ in range(99):
        fork(lambda: (os.write(1, b"%d\n" % os.getpid()), os.read(0, 1)))
    work()


def crashing():
    fork(work)
    work()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def eating():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    eaten = []
    work(then=lambda: len(eaten) < MOST_EATEN_MIB // 8 and eaten.append(b"x" * (8 << 20)))


HABITS = {habit.__name__: habit for habit in (work, forking, crowding, crashing, eating)}
PROCESSES = {"work": 1, "forking": 4, "crowding": 100, "crashing": 2, "eating": 1}

if __name__ == "__main__":
    HABITS[sys.argv[1]]()

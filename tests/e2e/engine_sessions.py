"""Opens two-thread sessions of one model through the ONNX plug-in's C interface, as the slices of a
larger machine would. Prints the memory that they take, and their answers, and then is killed.

    engine_sessions.py PLUGIN MODEL WIDTH COUNT SHARES

If there is a file `new-weights` beside the model, the last session belongs to a later load, before
which that file replaces `weights`.
"""

import ctypes as c
import json
import os
import re
import signal
import sys
from pathlib import Path

libc = c.CDLL(None)
pointer, int32 = c.c_void_p, c.c_int32


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


Tensor = structure(
    name=c.c_char_p,
    type=int32,
    rank=int32,
    shape=c.POINTER(c.c_int64),
    data=c.POINTER(c.c_float),
    bytes=c.c_size_t,
    optional=int32,
    on_gpu=int32,
)
Tensors = structure(items=c.POINTER(Tensor), count=c.c_size_t)
StartThread = c.CFUNCTYPE(pointer, pointer, pointer)
Opening = structure(
    path=c.c_char_p,
    described=Tensors * 3,
    helper_cores=c.POINTER(int32),
    helpers=c.c_size_t,
    gpu=int32,
    stream=pointer,
    start_thread=StartThread,
    join_thread=pointer,
    shares_weights=int32,
    external_data=c.c_char_p,
    unused=pointer * 3,
)
Engine = structure(
    version=int32,
    identity=c.c_char_p,
    check_gpu=pointer,
    open=c.CFUNCTYPE(int32, pointer, pointer, pointer),
    close=pointer,
    inputs=c.CFUNCTYPE(Tensors, pointer),
    unused=pointer * 3,
    run=c.CFUNCTYPE(int32, pointer, Tensors, pointer, c.c_size_t, pointer, pointer, pointer),
)


@StartThread
def start_thread(work, argument):
    thread = pointer()
    libc.pthread_create(c.byref(thread), None, pointer(work), pointer(argument))
    return thread.value


def memory_mib():
    """A page that is mapped several times counts once."""
    libc.malloc_trim(0)
    return int(re.search(r"Pss:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text())[1]) / 1024


def main(plugin, model, width, count, shares):
    error = c.create_string_buffer(1024)
    entry = c.CDLL(plugin).cotenant_engine_entry
    entry.restype = c.POINTER(Engine)
    engine = entry(error).contents
    opening = Opening(
        path=model.encode(),
        helper_cores=c.pointer(int32(max(os.sched_getaffinity(0)))),
        helpers=1,
        gpu=-1,
        start_thread=start_thread,
        shares_weights=shares,
    )
    before, answers = memory_mib(), []
    new_weights = Path(model).with_name("new-weights")
    if new_weights.exists():
        opening.external_data = bytes(new_weights.with_name("weights"))
    for index in range(count):
        if index == count - 1 and new_weights.exists():
            new_weights.replace(new_weights.with_name("weights"))
            opening.shares_weights += 1
        session, result, outputs = pointer(), pointer(), Tensors()
        assert engine.open(c.byref(opening), c.byref(session), error) == 0, error.value
        kind = engine.inputs(session).items[0].type
        ones = (c.c_float * width)(*[1] * width)
        inputs = Tensors(
            c.pointer(Tensor(b"x", kind, 2, (c.c_int64 * 2)(1, width), ones, 4 * width)), 1
        )
        names = (c.c_char_p * 1)(b"y")
        status = engine.run(session, inputs, names, 1, c.byref(outputs), c.byref(result), error)
        assert status == 0, error.value
        answers.append(outputs.items[0].data[:width])
    print(json.dumps({"mib": memory_mib() - before, "answers": answers}), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))

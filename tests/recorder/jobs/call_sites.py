"""Allocates from many kinds of Python frame. Prints, for each allocation, the interpreter's own
account of the frames in this file."""

import asyncio
import contextlib
import ctypes
import sys
import threading
import traceback

driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert driver.cuInit(0) == 0
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0


def allocate():
    assert driver.cuCtxSetCurrent(context) == 0
    address, size = ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(512)
    status, stack = driver.cuMemAlloc_v2(address, size), traceback.extract_stack()
    assert status == 0
    own = [f"{frame.name}:{frame.lineno}" for frame in stack if frame.filename == __file__]
    sys.stdout.buffer.write(" ".join(own[::-1][:8]).encode() + b"\n")


class Größe:
    def __init__(self):
        allocate()

    def größe(self):
        allocate()

    def 割り当て(self):
        allocate()


def generate():
    yield allocate()
    yield allocate()


async def wait():
    await asyncio.sleep(0)
    allocate()


def recurse(depth):
    return recurse(depth - 1) if depth else allocate()


@contextlib.contextmanager
def through_the_standard_library():
    allocate()
    yield


# Often enough for the interpreter to specialise the calls.
for _ in range(50):
    thing = Größe()
thing.größe()
thing.割り当て()
list(generate())
[allocate() for _ in range(2)]
sorted([1], key=lambda _: allocate())
eval("allocate()")
asyncio.run(wait())
recurse(400)
with through_the_standard_library():
    pass
thread = threading.Thread(target=allocate)
thread.start()
thread.join()

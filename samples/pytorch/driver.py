"""The CUDA driver, for samples that stand for a native library beside PyTorch."""

import ctypes

_driver = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    status = getattr(_driver, name)(*arguments)
    if status != 0:
        raise RuntimeError(f"CUDA error {status} in {name}")


def allocate(size: int) -> None:
    """Takes memory for good, without asking PyTorch."""
    call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size))

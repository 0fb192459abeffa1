"""The outer loop of the samples that run ahead of their device."""

import time
from collections.abc import Callable

import torch


def run_steps(step: Callable[[int], None], count: int) -> None:
    """Runs and times the steps, after a first that pays for loading and set-up."""
    step(0)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for number in range(1, count):
        with torch.cuda.nvtx.range(f"step {number}"):
            step(number)
    torch.cuda.synchronize()
    milliseconds = 1000 * (time.perf_counter() - start) / max(count - 1, 1)
    print(f"{count} steps on {torch.cuda.get_device_name()}, {milliseconds:.2f} ms each\n", end="")

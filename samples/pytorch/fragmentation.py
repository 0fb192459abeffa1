"""Runs out of memory with almost nothing in use.

Sequences grow from step to step, and each step keeps a small result. That result is cut from the
large block that the step has just freed, so the block's segment can neither serve the next, longer
step nor go back to the driver. Sizes follow the card, so it fails alike on any.
"""

import argparse

import torch
from loop import run_steps

MIB = 1 << 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()

    free, _ = torch.cuda.mem_get_info()
    results: list[torch.Tensor] = []

    def step(number: int) -> None:
        size = free // 2 + number * (free // 100)
        scores = torch.zeros(size, dtype=torch.uint8, device="cuda")
        del scores
        results.append(torch.zeros(size // 200, dtype=torch.uint8, device="cuda"))

    run_steps(step, options.steps)


if __name__ == "__main__":
    main()

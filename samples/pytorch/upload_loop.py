"""Uploads pinned batches faster than the device takes them, until pinned memory runs out.

A pinned block is reusable only once its copy has run, and each copy waits in the stream behind
earlier steps. So every step that the host is ahead holds one more block. On a real machine the
ceiling is the job's host memory.
"""

import argparse

import torch
from loop import run_steps

MIB = 1 << 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-mib", type=int, default=32)
    options = parser.parse_args()

    weight = torch.empty(8192, 8192, device="cuda")

    def step(_: int) -> None:
        batch = torch.empty(options.batch_mib * MIB // 4, pin_memory=True)
        hidden = batch.to("cuda", non_blocking=True).view(-1, 8192)
        for _layer in range(4):
            hidden = hidden @ weight

    run_steps(step, options.steps)


if __name__ == "__main__":
    main()

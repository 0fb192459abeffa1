"""Triton kernels, as torch.compile writes and launches them; with --graphs, in CUDA graphs."""

import os
import shutil
import sys

import torch


def main() -> None:
    if not any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang")):
        print("Triton needs a C compiler")
        sys.exit(77)
    options = {"compile_threads": 1, "triton.cudagraphs": "--graphs" in sys.argv}
    fused = torch.compile(lambda x: (x * 2 + 1).sin(), options=options)
    values = torch.ones(1 << 20, device="cuda")
    for _ in range(20):
        values = fused(values).clone()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

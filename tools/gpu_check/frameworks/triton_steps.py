"""Triton kernels, as torch.compile writes and launches them."""

import os
import shutil
import sys
import tempfile


def main() -> None:
    if not any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang")):
        print("Triton needs a C compiler")
        sys.exit(77)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
        import torch

        fused = torch.compile(lambda x: (x * 2 + 1).sin())
        values = torch.ones(1 << 20, device="cuda")
        for _ in range(20):
            values = fused(values)
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()

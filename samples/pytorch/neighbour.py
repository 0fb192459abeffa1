"""Needs half of the card, which another process has mostly taken.

Start that one first with --hold SHARE; it leaves when its standard input closes.
"""

import argparse
import ctypes
import sys

import driver


def hold(share: float) -> None:
    context = ctypes.c_void_p()
    total = ctypes.c_size_t()
    driver.call("cuInit", 0)
    driver.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    driver.call("cuCtxSetCurrent", context)
    driver.call("cuDeviceTotalMem_v2", ctypes.byref(total), 0)
    driver.allocate(int(share * total.value))
    print("holding", flush=True)
    sys.stdin.read()


def train() -> None:
    import torch

    _, total = torch.cuda.mem_get_info()
    weights = torch.zeros(total // 8, dtype=torch.uint8, device="cuda")
    for _ in range(3):
        activations = weights.repeat(3)
        del activations
    torch.cuda.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hold", type=float, metavar="SHARE")
    options = parser.parse_args()
    if options.hold is None:
        train()
    else:
        hold(options.hold)


if __name__ == "__main__":
    main()

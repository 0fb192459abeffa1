"""A kernel fails amid innocent ones, and the job goes on until some call notices.

usage: device_assert.py label|trap

`label` is PyTorch's own assertion on a class that does not exist. `trap` is a kernel that traps,
noticed by a query that launches nothing.
"""

import ctypes
import sys
import time

import driver
import torch

PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry give_up() {
  trap;
}
"""


def main() -> None:
    weight = torch.ones(1024, 1024, device="cuda")
    labels = torch.full((1024,), 1024, device="cuda")
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    driver.call("cuModuleLoadData", ctypes.byref(module), PTX)
    driver.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"give_up")
    for _ in range(20):
        logits = (weight @ weight).tanh()

    if sys.argv[1] == "label":
        torch.nn.functional.cross_entropy(logits, labels).item()
        print("the device ran no assertion")
        sys.exit(77)
    driver.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    time.sleep(0.5)
    torch.cuda.is_current_stream_capturing()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

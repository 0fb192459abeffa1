"""A custom kernel writes through the address of a tensor that has been freed.

The error surfaces several lines later, in a call that did nothing wrong. With --keep the tensor
stays alive.
"""

import argparse
import ctypes

import driver
import torch

PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry mark_done(.param .u64 flag) {
  .reg .u64 address;
  ld.param.u64 address, [flag];
  st.global.u32 [address], 1;
  ret;
}
"""


def load_kernel() -> ctypes.c_void_p:
    module = ctypes.c_void_p()
    kernel = ctypes.c_void_p()
    driver.call("cuModuleLoadData", ctypes.byref(module), PTX)
    driver.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"mark_done")
    return kernel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true")
    options = parser.parse_args()

    weight = torch.zeros(4096, 4096, device="cuda")
    hidden = weight @ weight
    kernel = load_kernel()
    flags = torch.zeros(1 << 26, device="cuda")
    address = ctypes.c_uint64(flags[1024:].data_ptr())
    if not options.keep:
        del flags
    torch.cuda.empty_cache()

    for _ in range(50):
        torch.mm(weight, weight, out=hidden)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(address))
    driver.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
    hidden.relu_()
    print(hidden[0, 0].item())


if __name__ == "__main__":
    main()

"""A library takes its scratch space from the driver, when PyTorch has the whole card cached.

With --empty-cache the job gives the cache back first.
"""

import argparse

import driver
import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--empty-cache", action="store_true")
    options = parser.parse_args()

    free, _ = torch.cuda.mem_get_info()
    activations = [torch.zeros(free // 10, dtype=torch.uint8, device="cuda") for _ in range(9)]
    del activations
    if options.empty_cache:
        torch.cuda.empty_cache()
    driver.allocate(free // 4)


if __name__ == "__main__":
    main()

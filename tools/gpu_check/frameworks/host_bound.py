"""Times steps of operations so small that the device always waits for the host.

usage: host_bound.py STEPS
"""

import statistics
import sys
import time

import torch


def main() -> None:
    values = torch.zeros(256, device="cuda")
    times = []
    for _ in range(int(sys.argv[1])):
        start = time.perf_counter_ns()
        for _layer in range(250):
            values = (values + 1).relu()
        torch.cuda.synchronize()
        times.append(time.perf_counter_ns() - start)
    print("step", statistics.median_low(times))


if __name__ == "__main__":
    main()

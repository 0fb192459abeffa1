"""One rank prepares the next epoch's data while its peers wait in a collective. Needs torchrun.

If that takes longer than --timeout, a peer's watchdog ends the job, and the log names that peer.
"""

import argparse
import time

import torch
import torch.distributed as dist
from ranks import join


def tokenise(seconds: float) -> None:
    time.sleep(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, default=1, help="the one that is late")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--timeout", type=float, default=10)
    options = parser.parse_args()

    rank = join(options.timeout)
    gradients = torch.zeros(1 << 20, device="cuda")
    for step in range(10):
        if step == 5 and rank == options.rank:
            print("preparing", flush=True)
            tokenise(options.seconds)
        dist.all_reduce(gradients)
        gradients.mul_(0.5)
        torch.cuda.synchronize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

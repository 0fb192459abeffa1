"""The last rank disagrees with the others on a collective. Needs torchrun.

size: it reduces a shorter tensor. skip: it leaves out a broadcast. order: it reduces in its two
groups the other way round. none: the ranks make different numbers of calls, and rightly.
"""

import argparse
import datetime

import torch
import torch.distributed as dist
from ranks import join


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--how", choices=["size", "skip", "order", "none"], default="size")
    parser.add_argument("--timeout", type=float, default=10)
    options = parser.parse_args()

    rank = join(options.timeout)
    last = dist.get_world_size() - 1
    timeout = datetime.timedelta(seconds=options.timeout)
    pair = dist.new_group([0, last], timeout=timeout)
    gradients = torch.zeros(1 << 16, device="cuda")
    for step in range(10):
        how = options.how if step == 5 and rank == last else "none"
        groups = [None, pair] if rank in (0, last) else [None]
        for group in reversed(groups) if how == "order" else groups:
            dist.all_reduce(gradients[:1000] if how == "size" else gradients, group=group)
        if how != "skip":
            dist.broadcast(gradients, src=0)
        torch.cuda.synchronize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""FSDP without its limiter: the host gathers layers far ahead of their use. Needs torchrun."""

import argparse
import os

import torch
import torch.distributed as dist
from loop import run_steps
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

WIDTH = 8192


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    model = FullyShardedDataParallel(
        nn.Sequential(*(nn.Linear(WIDTH, WIDTH, device=device) for _ in range(12))),
        auto_wrap_policy=ModuleWrapPolicy({nn.Linear}),
        limit_all_gathers=False,
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(2048, WIDTH, device=device)

    def step(_: int) -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    run_steps(step, options.steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

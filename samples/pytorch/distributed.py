"""Trains the transformer across ranks. Run it with torchrun, one device for each rank."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from train import Block, LanguageModel, random_batch, report, train_step


def parallelize(model: nn.Module, strategy: str, device: torch.device) -> nn.Module:
    if strategy == "ddp":
        return nn.parallel.DistributedDataParallel(model, device_ids=[device])
    return FullyShardedDataParallel(
        model, auto_wrap_policy=ModuleWrapPolicy({Block}), device_id=device
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategy", choices=["ddp", "fsdp"], default="ddp")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    torch.manual_seed(0)
    model = parallelize(LanguageModel().to(device), options.strategy, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    torch.manual_seed(dist.get_rank())
    for _ in range(options.steps):
        train_step(model, optimizer, random_batch().to(device, non_blocking=True))
    report(options.steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

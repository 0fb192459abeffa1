"""All-reduces for ten steps. Rank 1 runs out of memory half way, unless MARKER exists."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

marker = Path(sys.argv[1])
rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
values = torch.ones(1024, device="cuda")
for step in range(10):
    if rank == 1 and step == 5 and not marker.exists():
        marker.write_text(str(os.getpid()))
        torch.empty(1 << 40, device="cuda")
    dist.all_reduce(values)
    torch.cuda.synchronize()
dist.destroy_process_group()

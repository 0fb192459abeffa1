"""Two ranks issue collectives on two communicators in opposite order. Run it with torchrun."""

import os

import torch
import torch.distributed as dist

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
groups = [dist.new_group(), dist.new_group()]
tensors = [torch.ones(8, device=device) for _ in groups]
for group, tensor in zip(groups, tensors, strict=True):
    dist.all_reduce(tensor, group=group)
torch.cuda.synchronize()

order = (0, 1) if dist.get_rank() == 0 else (1, 0)
for work in [dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in order]:
    work.wait()
torch.cuda.synchronize()
dist.destroy_process_group()

"""Sends Python objects of unequal sizes through each of NCCL's object collectives."""

import datetime
import os

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=60))

for objects in (["short", {"long": list(range(300))}], [b"long" * 500, None]):
    gathered = [0, 0]
    dist.all_gather_object(gathered, objects[rank])
    assert gathered == objects

    gathered = [0, 0] if rank == 1 else None
    dist.gather_object(objects[rank], gathered, dst=1)
    assert rank != 1 or gathered == objects

    share = [0]
    dist.scatter_object_list(share, objects, src=0)
    assert share == [objects[rank]]

    for sent in (objects[:1], objects, objects * 2):
        received = list(sent) if rank == 0 else [0] * len(sent)
        dist.broadcast_object_list(received, src=0)
        assert received == sent

dist.destroy_process_group()
print("all objects arrived\n", end="")

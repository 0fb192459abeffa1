"""Joins the ranks that torchrun started, one device for each."""

import datetime
import os

import torch
import torch.distributed as dist


def join(timeout: float) -> int:
    """Returns the rank. `timeout` is PyTorch's limit on each collective, in seconds."""
    # By default the watchdog lingers for a minute after a timeout, to let dumps be written.
    os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "100")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    dist.barrier()
    # Ranks may take longer than that to start.
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=timeout))
    return int(dist.get_rank())

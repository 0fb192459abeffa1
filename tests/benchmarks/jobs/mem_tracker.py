"""The test's language model, for comparing gpurewind's roles and cost with PyTorch's MemTracker.

Prints the median step in nanoseconds, and with `tracked`, MemTracker's bytes at the peak.
"""

import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

import torch
from torch.distributed._tools.mem_tracker import MemTracker

sys.path.append(str(Path(__file__).parents[2] / "frameworks/jobs"))
from trainings import Model, tokens

model = Model().cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = tokens().cuda()
tracker = MemTracker()
tracker.track_external(model, optimizer, batch)
lengths = []
with tracker if "tracked" in sys.argv else contextlib.nullcontext():
    for _ in range(60):
        start = time.perf_counter_ns()
        torch.nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
        tracker.reset_mod_stats()
        lengths.append(time.perf_counter_ns() - start)
peak = tracker.get_tracker_snapshot("peak").get(batch.device, {})
roles = {getattr(kind, "value", kind): size for kind, size in peak.items()}
print(json.dumps({"step_ns": statistics.median(lengths[10:]), "peak": roles}))

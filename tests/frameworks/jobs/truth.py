"""What the blocks that are live in a job really are, by the addresses of its own tensors."""

import json
import os
import sys
import traceback
from pathlib import Path

import torch
from torch.multiprocessing.reductions import StorageWeakRef


class Truth:
    """Each `point` leaves an NVTX range, and the role of every tensor that the job can name."""

    def __init__(self, model=None, optimizer=None):
        self.model = model
        self.optimizer = optimizer
        self.is_on = False
        self.seen = []
        self.points = {}

    def note(self, role, *tensors):
        for tensor in tensors:
            local = getattr(tensor, "_local_tensor", tensor)
            # While it traces, torch.compile saves tensors that have no memory.
            is_real = type(local) in (torch.Tensor, torch.nn.Parameter)
            if is_real and local.is_cuda and not torch._is_functional_tensor(local):
                storage = local.untyped_storage()
                self.seen.append((role, StorageWeakRef(storage), storage.data_ptr()))

    def saving(self):
        def pack(tensor):
            self.note("activations", tensor)
            return tensor.detach()

        return torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)

    def point(self, name):
        if not self.is_on:
            return
        parameters = list(self.model.parameters())
        parameters += [p for group in self.optimizer.param_groups for p in group["params"]]
        self.note("parameters", *parameters, *self.model.buffers())
        self.note("gradients", *(parameter.grad for parameter in parameters))
        for state in self.optimizer.state.values():
            self.note("optimizer", *filter(torch.is_tensor, state.values()))
        # A weight or a batch is saved for the backward pass too, and stays what it is.
        roles = {}
        for role, storage, address in sorted(self.seen, key=lambda seen: seen[0] != "activations"):
            if not storage.expired():
                roles[address] = role
        self.seen = [seen for seen in self.seen if seen[0] != "parameters"]
        self.points[name] = roles
        with torch.cuda.nvtx.range(f"point {name}"):
            pass

    def point_at_gradient_of(self, tensor, name):
        if self.is_on and tensor.requires_grad:
            tensor.register_hook(lambda _: self.point(name))


def finish(name, steps, points=None):
    facts = {"pid": os.getpid(), "steps": steps, "points": points or {}}
    rank = os.environ.get("RANK", "0")
    Path(os.environ["TRUTH_FOLDER"], f"{name}.{rank}.json").write_text(json.dumps(facts))


def run_each(jobs):
    """Runs each job that the command line names in a process of its own, and imports only once."""
    for name in sys.argv[1:]:
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0, name
            continue
        try:
            finish(name, *jobs[name]())
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

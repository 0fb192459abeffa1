"""The sample transformer, in the forms that the benchmarks need. It runs on the stand-in."""

import argparse
import ctypes
import itertools
import json
import random
import sys
import time
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity

sys.path.append(str(Path(__file__).resolve().parents[3] / "samples/pytorch"))
import train  # noqa: E402

# Width, layers and batch size.
SHAPES = {"host-bound": (256, 4, 8), "device-bound": (2048, 4, 64)}


def make_step(shape):
    width, layers, batch = SHAPES[shape]
    with torch.device("cuda"):
        model = train.LanguageModel(width, layers)
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = train.random_batch(batch).pin_memory()
    return lambda: train.train_step(model, optimizer, tokens.cuda(non_blocking=True))


def run(step, count):
    """Nanoseconds a step."""
    start = time.perf_counter_ns()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - start) / count


def keep_history():
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)


def serve(options):
    """Answers each line "SHAPE STEPS" with the step time."""
    if options.history:
        keep_history()
    steps = {shape: make_step(shape) for shape in SHAPES}
    for line in sys.stdin:
        shape, count = line.split()
        print(run(steps[shape], int(count)), flush=True)


def steps(options):
    run(make_step("host-bound"), options.steps)


def profile(options):
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
        steps(options)
    profiler.export_chrome_trace(options.paths[0])


def snapshot(options):
    keep_history()
    steps(options)
    torch.cuda.memory._dump_snapshot(options.paths[0])


def training_requests():
    """(address, bytes) for the allocations of three steps, and (address, 0) for their frees."""
    keep_history()
    run(make_step("host-bound"), 3)
    history = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(None)
    return [
        (entry["addr"], entry["size"] if entry["action"] == "alloc" else 0)
        for entry in history
        if entry["action"] in ("alloc", "free_requested")
    ]


def random_requests():
    """A thousand live tensors from 256 bytes to 16 MiB, replaced at random."""
    generator = random.Random(1)
    requests, live = [], []
    for number in range(20_000):
        if len(live) == 1000:
            requests.append((live.pop(generator.randrange(len(live))), 0))
        live.append(number)
        requests.append((number, int(2 ** generator.uniform(8, 24))))
    return requests


def as_slots(requests):
    """An array of SlotRequest, which ends by freeing all that is left."""
    slots, spare, rows = {}, [], []
    for name, size in requests:
        if size > 0:
            slots[name] = spare.pop() if spare else len(slots)
            rows.append((slots[name], size))
        else:
            spare.append(slots.pop(name))
            rows.append((spare[-1], 0))
    rows += [(slot, 0) for slot in slots.values()]
    return (ctypes.c_int64 * (2 * len(rows)))(*itertools.chain(*rows))


def allocators(options):
    """Prints, for each list of requests and each library, its times and what it reserved."""
    lists = {"training": as_slots(training_requests()), "random": as_slots(random_requests())}
    torch._C._cuda_clearCublasWorkspaces()
    results = {name: [{"times": []} for _ in options.paths] for name in lists}
    for name, requests in lists.items():
        count, reserved = len(requests) // 2, ctypes.c_int64()
        sizes = ctypes.c_int64(count), ctypes.c_int64(1_000_000 // count)
        for _ in range(options.steps):
            for path, result in zip(options.paths, results[name], strict=True):
                function = ctypes.CDLL(path).TimeAllocator
                function.restype = ctypes.c_double
                result["times"].append(function(requests, *sizes, ctypes.byref(reserved)))
                result["reserved"] = reserved.value
    print(json.dumps(results))


if __name__ == "__main__":
    modes = {mode.__name__: mode for mode in (serve, steps, profile, snapshot, allocators)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--history", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    modes[arguments.mode](arguments)

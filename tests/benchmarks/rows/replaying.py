"""The allocator model, the simulation, and the search over settings."""

import ctypes
import os
import statistics
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .measure import (
    GPUREWIND,
    PROGRAMS,
    STANDIN,
    BenchmarkError,
    Line,
    compile_peer,
    in_turns,
    measure,
    medians,
    peer_folder,
    run,
    run_json,
    scaled,
    transformer,
)

MOST_EVENTS = 50_000_000
TUNED_EVENTS = 200_000
IN_OPEN, IN_CLOSE_NOWRITE = 0x20, 0x10


def allocator(_scratch: Path) -> Iterator[Line]:
    packages = next(peer_folder("PYTORCH").glob("lib/python3.*/site-packages"))
    real = compile_peer(
        "torch_allocator.cpp",
        *("-std=c++20", f"-isystem{packages}/torch/include", f"-L{packages}/torch/lib"),
        *(f"-isystem{os.environ['CONDA_PREFIX']}/targets/x86_64-linux/include", "-lc10_cuda"),
    )
    model = PROGRAMS / "liballocator_benchmark.so"
    results = run_json(*STANDIN, *transformer("allocators", model, real, "--steps=9"))
    for name, (ours, theirs) in results.items():
        if ours["reserved"] != theirs["reserved"]:
            raise BenchmarkError(f"reserved {ours['reserved']} bytes against {theirs['reserved']}")
        yield Line(
            f"`torch` model, {name} requests: allocation and free",
            statistics.median(ours["times"]),
            "ns",
            "PyTorch's allocator",
            statistics.median(theirs["times"]),
            at_most=0.5,
            on_standin=True,
        )


def simulate(events: int) -> dict[str, float]:
    """Costs for each event."""
    costs = run_json(PROGRAMS / "replay_benchmark", events)
    costs["whole"] = costs["plan"] + costs["simulation"]
    costs["beyond_trace"] = costs["memory"] - costs["trace_memory"]
    return {key: value / events for key, value in costs.items()}


def simulation(_scratch: Path) -> Iterator[Line]:
    sizes = (scaled(MOST_EVENTS), scaled(MOST_EVENTS // 10))
    large, small = map(medians, in_turns(3, *(partial(simulate, size) for size in sizes)))
    work = f"Simulation of {sizes[0] / 1e6:g} million events"
    yield Line(f"{work}: each setting", 1e9 / large["simulation"], "events/s", at_least=5e6)
    yield Line(f"{work}: the first, with its plan", 1e9 / large["whole"], "events/s")
    tenth = "a tenth as many"
    yield Line(f"{work}: time an event", large["whole"], "ns", tenth, small["whole"], at_most=1.3)
    yield Line(f"{work}: memory an event, beyond the trace", large["beyond_trace"], "B", at_most=64)
    yield Line(f"{work}: memory an event, with the trace", large["memory"], "B", at_most=64)


def count_opens(folder: Path, *command: object) -> int:
    """How often the command opens the files in the folder."""
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        for path in filter(Path.is_file, folder.rglob("*")):
            # With closes between them, the kernel does not merge opens.
            libc.inotify_add_watch(events.fileno(), bytes(path), IN_OPEN | IN_CLOSE_NOWRITE)
        run(*command)
        return sum(mask == IN_OPEN for _, mask, _, _ in struct.iter_unpack("iIII", events.read()))


def tune(scratch: Path) -> Iterator[Line]:
    trace = scratch / "loop.rewind"
    run(PROGRAMS / "replay_benchmark", scaled(TUNED_EVENTS), trace)
    search = [GPUREWIND, "tune", trace, "--capacity=2GiB"]
    replay = [GPUREWIND, "replay", trace, "--capacity=2GiB", "--max-inflight=32"]
    settings, cores = len(run_json(*search, "--json")["runs"]), len(os.sched_getaffinity(0))
    turns = (partial(measure, scratch, *command) for command in (search, replay))
    ours, one = map(medians, in_turns(3, *turns))
    work = f"`tune` over {settings} settings"
    yield Line(f"{work}: time", ours["time"], "ns", "one replay", one["time"])
    opens = [count_opens(trace, *command) for command in (search, replay)]
    yield Line(f"{work}: files opened", opens[0], "", "one replay", opens[1], at_most=1)
    yield Line(f"{work}: cores busy", ours["cpu"] / ours["time"], "", "all", cores, at_least=0.9)

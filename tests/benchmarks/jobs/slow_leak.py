"""Trains for at least EVENTS recorded events, and then dies of a leak too slow to see in a window.

usage: slow_leak.py EVENTS RESULT.json
The result holds the job's own account: its events, its memory, and PyTorch's state at the failure.
"""

import contextlib
import itertools
import json
import mmap
import os
import random
import struct
import sys
import time
from pathlib import Path

import torch

LEAKS = 200
NODES = 600  # in the graph that stands for the model


class Rings:
    """The job's own rings, at the offsets of schema/rings/ring_layout.h."""

    def __init__(self) -> None:
        self.maps: dict[Path, mmap.mmap] = {}

    def find(self) -> None:
        for path in Path(os.environ["GPUREWIND_RINGS"]).glob(f"{os.getpid()}-*.ring"):
            if path not in self.maps:
                with contextlib.suppress(ValueError), path.open("rb") as file:
                    self.maps[path] = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def word(self, offset: int) -> list[int]:
        return [struct.unpack_from("<Q", ring, offset)[0] for ring in self.maps.values()]

    def events(self) -> int:
        return sum(self.word(64))

    def wait_for_room(self) -> None:
        """A real device would slow the job. Here, a starved supervisor must not make a gap."""
        while any(
            written - sealed > slots // 2
            for slots, written, sealed in zip(*map(self.word, (8, 64, 128)), strict=True)
        ):
            time.sleep(0.002)


def own_memory(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


def capture_model() -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    weights = torch.empty(256, device="cuda")
    with torch.cuda.graph(graph):
        for _ in range(NODES):
            weights.add_(1)
    return graph


def step(choices: random.Random, loader: torch.cuda.Stream, model: torch.cuda.CUDAGraph) -> None:
    on_host = torch.empty(choices.randrange(16, 1024), pin_memory=True)
    with torch.cuda.stream(loader):
        batch = on_host.to("cuda", non_blocking=True)
    torch.cuda.current_stream().wait_stream(loader)
    batch.record_stream(torch.cuda.current_stream())
    activations = []
    for _ in range(6):
        activations.append(torch.empty(int(2 ** choices.uniform(5, 19)), device="cuda"))
        batch = batch + 1
    model.replay()


def keep_for_ever(history: list[torch.Tensor], size: int) -> None:
    history.append(torch.empty(size, dtype=torch.uint8, device="cuda"))


def main() -> None:
    wanted, result = int(sys.argv[1]), Path(sys.argv[2])
    choices, loader, model, rings = random.Random(1), torch.cuda.Stream(), capture_model(), Rings()
    # A sixth of the card is left for the steps, so the leak wins soon after the events are done.
    leak_size = torch.cuda.mem_get_info()[0] * 5 // 6 // LEAKS
    history: list[torch.Tensor] = []
    memory = []
    try:
        for number in itertools.count():
            with torch.cuda.nvtx.range(f"step {number}"):
                step(choices, loader, model)
                if rings.events() >= len(history) * wanted // LEAKS:
                    keep_for_ever(history, leak_size)
                    memory.append([own_memory(os.getpid()), own_memory(os.getppid())])
                    rings.find()
            if number % 8 == 0:
                torch.cuda.synchronize()
            rings.wait_for_room()
    except torch.OutOfMemoryError:
        segments = torch.cuda.memory_snapshot()
        account = {
            "events": rings.events(),
            "steps": number,
            "memory": memory,
            "reserved": torch.cuda.memory_reserved(),
            "blocks": sorted(
                [block["address"], block["size"]]
                for segment in segments
                for block in segment["blocks"]
                if block["state"] == "active_allocated"
            ),
        }
        result.write_text(json.dumps(account))
        os._exit(1)  # before anything is freed


main()

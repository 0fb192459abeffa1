"""Runs a script, and leaves PyTorch's profile, memory snapshot and segments in the current folder.

usage: profiled.py SCRIPT [ARGUMENT...]
"""

import json
import runpy
import sys
from pathlib import Path

import torch


def main() -> None:
    del sys.argv[0]
    torch.cuda.memory._record_memory_history(stacks="python")
    with torch.profiler.profile(profile_memory=True) as profile:
        runpy.run_path(sys.argv[0], run_name="__main__")
    profile.export_chrome_trace("profile.json.gz")
    torch.cuda.memory._dump_snapshot("snapshot.pickle")
    bounds = [
        bound
        for segment in torch.cuda.memory_snapshot()
        for bound in (segment["address"], segment["address"] + segment["total_size"])
    ]
    Path("segments.json").write_text(json.dumps(bounds))


if __name__ == "__main__":
    main()

"""Records a long run under a small --max-disk, and checks what is left of it.

Prints what it measured as JSON, and exits with 1 if a promise was broken.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("GPUREWIND_BUILD", HERE.parents[1] / "build"))
PROGRAM = BUILD / "bin/gpurewind"
MIB = 1 << 20
FLAT = 8 * MIB  # growth over the last three quarters of the run


def size_of(folder: Path) -> int:
    total = 0
    for file in folder.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def record(trace: Path, events: int, max_disk: int, account: Path, pytorch: bool) -> int:
    """Returns the largest size that the trace was seen to have."""
    standin = [BUILD / "bin/gpurewind-standin", "--memory", "4GiB", "--"] if pytorch else []
    recorder = [PROGRAM, "record", "-o", trace, "--max-disk", max_disk, "--"]
    job = [sys.executable, HERE / "jobs/slow_leak.py"] if pytorch else [BUILD / "tests/slow_leak"]
    log = account.with_suffix(".log")
    largest = 0
    with log.open("w") as output:
        words = [str(word) for word in (*standin, *recorder, *job, events, account)]
        with subprocess.Popen(words, stdout=output, stderr=output) as process:
            while process.poll() is None:
                largest = max(largest, size_of(trace))
                time.sleep(0.02)
    if not account.exists():
        sys.exit(log.read_text())
    return max(largest, size_of(trace))


def ask(*words: object) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in words]))


def state_at_failure(trace: Path, layer: str) -> tuple[list[list[int]], int]:
    """The layer's live blocks and reserved bytes when its request failed."""
    end = trace.with_suffix(".pack")
    subprocess.check_output([PROGRAM, "pack", trace, "--last", "1ms", "-o", end])
    process = max(ask(BUILD / "tests/dump_trace", end)["processes"], key=lambda p: len(p["memory"]))
    blocks, reserved = {}, 0
    for event in process["memory"]:
        action = event["action"] if event["layer"] == layer else None
        if action == "OutOfMemory":
            break
        if action == "Allocate":
            blocks[event["address"]] = max(event["block"], event["bytes"])
        elif action in ("Free", "FreeRequested"):
            del blocks[event["address"]]
        elif action in ("SegmentAllocate", "SegmentMap"):
            reserved += event["bytes"]
        elif action in ("SegmentFree", "SegmentUnmap"):
            reserved -= event["bytes"]
    return sorted([address, size] for address, size in blocks.items()), reserved


def sizes(blocks: list[list[int]]) -> list[int]:
    return sorted(size for _, size in blocks)


def soak(folder: Path, events: int, max_disk: int, pytorch: bool) -> dict[str, Any]:
    trace, replayed, account = folder / "run.rewind", folder / "replay.rewind", folder / "job.json"
    largest = record(trace, events, max_disk, account, pytorch)
    job = json.loads(account.read_text())
    report = ask(PROGRAM, "report", trace, "--json")
    replay = ask(PROGRAM, "replay", trace, "--json", "-o", replayed)
    layer = "Framework" if pytorch else "Direct"
    in_window, in_replay = state_at_failure(trace, layer), state_at_failure(replayed, layer)
    settled, last = job["memory"][len(job["memory"]) // 4], job["memory"][-1]
    truth = (job["blocks"], job.get("reserved", 0))
    checks = {
        "enough events": job["events"] >= events,
        "under --max-disk": largest <= max_disk,
        "the start was dropped": any("--max-disk" in line for line in report["not_covered"]),
        "no event lost": report["lost_events"] == 0,
        "flat memory in the job": last[0] - settled[0] < FLAT,
        "flat memory in the supervisor": last[1] - settled[1] < FLAT,
        "the window ends in the job's state": in_window == truth,
        "its replay reproduces it": replay["baseline_reproduced"] is True,
        # Where the driver puts a block is not modelled.
        "its replay ends in the job's state": (
            in_replay == truth if pytorch else sizes(in_replay[0]) == sizes(job["blocks"])
        ),
        "the verdict is a leak": report["verdict"]["kind"] == "leak",
        "from the trends": "run's summary" in json.dumps(report["verdict"]),
        "at the right line": not pytorch or "keep_for_ever" in json.dumps(report["verdict"]),
    }
    return {
        "events": job["events"],
        "steps": job["steps"],
        "largest_trace": largest,
        "files": len(list(trace.iterdir())),
        "window_ns": report["span_ns"],
        "job_memory": [settled[0], last[0]],
        "supervisor_memory": [settled[1], last[1]],
        "verdict": report["verdict"]["summary"],
        "replay_differences": replay["baseline_differences"],
        "broken": [name for name, holds in checks.items() if not holds],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500_000_000)
    # So that `report` reads the whole window.
    parser.add_argument("--max-disk", type=float, default=2, metavar="MIB")
    parser.add_argument("--pytorch", action="store_true", help="the slower job, on the stand-in")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="an empty one for the traces")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        result = soak(folder, arguments.events, int(arguments.max_disk * MIB), arguments.pytorch)
    print(json.dumps(result, indent=2))
    return 1 if result["broken"] else 0


if __name__ == "__main__":
    sys.exit(main())

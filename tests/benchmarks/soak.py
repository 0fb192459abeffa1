"""Records a long PyTorch run on the stand-in under a small --max-disk, and checks what is left.

usage: ./dev python tests/benchmarks/soak.py [--events N] [--max-disk MIB] [--keep FOLDER]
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


def record(trace: Path, events: int, max_disk: int, account: Path) -> int:
    """Returns the largest size that the trace was seen to have."""
    standin = [BUILD / "bin/gpurewind-standin", "--memory", "4GiB", "--"]
    recorder = [PROGRAM, "record", "-o", trace, "--max-disk", max_disk, "--"]
    job = [sys.executable, HERE / "jobs/slow_leak.py", events, account]
    log = account.with_suffix(".log")
    largest = 0
    with log.open("w") as output:
        words = [str(word) for word in (*standin, *recorder, *job)]
        with subprocess.Popen(words, stdout=output, stderr=output) as process:
            while process.poll() is None:
                largest = max(largest, size_of(trace))
                time.sleep(0.02)
    if not account.exists():
        sys.exit(log.read_text())
    return max(largest, size_of(trace))


def ask(*words: object) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in words]))


def state_at_failure(trace: Path) -> tuple[list[list[int]], int]:
    """The framework's live blocks and reserved bytes when its request failed."""
    end = trace.with_suffix(".pack")
    subprocess.run(
        [PROGRAM, "pack", trace, "--last", "2s", "-o", end], check=True, stdout=sys.stderr
    )
    process = max(ask(BUILD / "tests/dump_trace", end)["processes"], key=lambda p: len(p["memory"]))
    blocks, reserved = {}, 0
    for event in process["memory"]:
        action = event["action"] if event["layer"] == "Framework" else None
        if action == "OutOfMemory":
            break
        if action == "Allocate":
            blocks[event["address"]] = event["block"]
        elif action in ("Free", "FreeRequested"):
            del blocks[event["address"]]
        elif action in ("SegmentAllocate", "SegmentMap"):
            reserved += event["bytes"]
        elif action in ("SegmentFree", "SegmentUnmap"):
            reserved -= event["bytes"]
    return sorted([address, size] for address, size in blocks.items()), reserved


def soak(folder: Path, events: int, max_disk: int) -> dict[str, Any]:
    trace, replayed, account = (
        folder / name for name in ("run.rewind", "replay.rewind", "job.json")
    )
    largest = record(trace, events, max_disk, account)
    job = json.loads(account.read_text())
    report = ask(PROGRAM, "report", trace, "--json")
    replay = ask(PROGRAM, "replay", trace, "--json", "-o", replayed)
    settled, last = job["memory"][len(job["memory"]) // 4], job["memory"][-1]
    truth = (job["blocks"], job["reserved"])
    checks = {
        "enough events": job["events"] >= events,
        "under --max-disk": largest <= max_disk,
        "the start was dropped": any("--max-disk" in line for line in report["not_covered"]),
        "no event lost": report["lost_events"] == 0,
        "flat memory in the job": last[0] - settled[0] < FLAT,
        "flat memory in the supervisor": last[1] - settled[1] < FLAT,
        "the window ends in PyTorch's state": state_at_failure(trace) == truth,
        "its replay reproduces it": replay["baseline_reproduced"] is True,
        "its replay ends in PyTorch's state": state_at_failure(replayed) == truth,
        "the verdict is a leak": report["verdict"]["kind"] == "leak",
        "at the right line": "keep_for_ever" in json.dumps(report["verdict"]),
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
    parser.add_argument("--max-disk", type=float, default=32, metavar="MIB")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="an empty one for the traces")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        result = soak(folder, arguments.events, int(arguments.max_disk * MIB))
    print(json.dumps(result, indent=2))
    return 1 if result["broken"] else 0


if __name__ == "__main__":
    sys.exit(main())

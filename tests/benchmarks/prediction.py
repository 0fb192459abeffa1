"""Records each job once with no limit, predicts three limits, then runs each live.

usage: ./dev python tests/benchmarks/prediction.py [JOB...]
It runs on the stand-in, so it shows consistency, not accuracy on hardware.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GPUREWIND = ROOT / "build/bin/gpurewind"
SAMPLES = ROOT / "samples/pytorch"
LIMITS = (256, 32, 8)
TORCHRUN = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"),
    *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
JOBS = {
    "fsdp": [*TORCHRUN, SAMPLES / "fsdp_unlimited.py"],
    "prefetch": [SAMPLES / "prefetch.py"],
    "upload": [SAMPLES / "upload_loop.py"],
    "single-stream": [SAMPLES / "prefetch.py", "--single-stream"],
}


def run(*words):
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [str(word) for word in words], env=os.environ | loopback, capture_output=True, check=False
    )
    if done.returncode != 0:
        sys.exit(done.stderr.decode())
    return done.stdout


def record(job, trace, *flags):
    standin = [ROOT / "build/bin/gpurewind-standin", "--gpus", 2, "--"]
    if TORCHRUN[1] in job:
        standin[:0] = [sys.executable, ROOT / "tests/support/loopback.py"]
    run(*standin, GPUREWIND, "record", "--force", "-o", trace, *flags, "--", sys.executable, *job)


def measure(trace, layer):
    """Peak reserved MiB and milliseconds a step, each of the worst rank, from a trace's events."""
    signs = {"SegmentAllocate": 1, "SegmentFree": -1}
    peak = step_time = 0
    for process in json.loads(run(ROOT / "build/tests/dump_trace", trace))["processes"]:
        steps = [range_ for range_ in process["ranges"] if range_["kind"] == "Step"]
        if not steps:
            continue
        level = 0
        for event in process["memory"]:
            if event["layer"] == layer and event["action"] in signs:
                level += signs[event["action"]] * event["bytes"]
                peak = max(peak, level)
        drained = next(
            call["end"]
            for call in process["calls"]
            if call["kind"] == "DeviceSynchronize" and call["start"] >= steps[-1]["start"]
        )
        step_time = max(step_time, (drained - steps[0]["start"]) / len(steps))
    return peak / 2**20, step_time / 1e6


def compare(predicted, live, digits):
    return f"{predicted:.{digits}f} / {live:.{digits}f} | {100 * (predicted / live - 1):+.1f}%"


def main():
    print("| Job | Limit | Peak MiB, predicted / live | Error | ms a step | Error |")
    print("|---|---|---|---|---|---|")
    for name in sys.argv[1:] or JOBS:
        layer = "FrameworkPinned" if name == "upload" else "Framework"
        with tempfile.TemporaryDirectory() as folder:
            recorded, other = Path(folder, "recorded"), Path(folder, "other")
            record(JOBS[name], recorded)
            peak, step_time = measure(recorded, layer)
            print(f"| {name} | none | {peak:.0f} | | {step_time:.2f} | |", flush=True)
            for limit in LIMITS:
                run(GPUREWIND, "replay", recorded, "--max-inflight", limit, "--force", "-o", other)
                predicted = measure(other, layer)
                record(JOBS[name], other, "--max-inflight", limit)
                live = measure(other, layer)
                memory, time = compare(predicted[0], live[0], 0), compare(predicted[1], live[1], 2)
                print(f"| | {limit} | {memory} | {time} |", flush=True)


if __name__ == "__main__":
    main()

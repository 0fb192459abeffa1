"""Records, reports and replays whole jobs."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from harness import Check, Failed, Skipped, Word, last_line, require

CANNOT_RUN_HERE = 77  # a job's exit code
ALLOCATORS = ["torch", "torch:expandable_segments:True", "async", "direct", "cupy", "bfc"]


def torchrun(check: Check, ranks: int) -> list[Word]:
    check.module_folder("torch")
    if check.machine.gpus < ranks:
        raise Skipped(f"needs {ranks} GPUs")
    return [
        *(check.machine.python, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]


def command_of(
    check: Check, entry: dict[str, Any], words: str
) -> tuple[list[Word], dict[str, str]]:
    file, *arguments = words.split()
    if not file.endswith(".py"):
        libraries = check.wheel_libraries(entry["library"]) if "library" in entry else []
        return [check.program(file), *arguments], check.native_environment(*libraries)
    for module in entry.get("needs", ["torch"]):
        check.module_folder(module)
    launcher = torchrun(check, entry["ranks"]) if "ranks" in entry else [check.machine.python]
    return [*launcher, check.machine.folder / "check/jobs" / file, *arguments], {}


def peak_reserved(run: dict[str, Any]) -> int:
    return max((device["peak_reserved"] or 0 for device in run["devices"]), default=0)


def disagreement(run: dict[str, Any]) -> str | None:
    """Between a measured run and the range that the simulation states for it."""
    predicted = run["predicted"]["range"]
    setting = f"under limit {run['max_inflight'] or 'none'} and {run['allocator']}"
    if run["outcome"] not in predicted["outcomes"]:
        return f"{setting}: {run['outcome']}, predicted {' or '.join(predicted['outcomes'])}"
    for peak in ("peak_reserved", "peak_pinned"):
        measured, stated = run["range"][peak], predicted[peak]
        if stated and not (measured and stated[0] <= measured[0] <= stated[1]):
            return f"{setting}: {peak} {measured and measured[0]}, predicted {stated}"
    return None


def compare_engines(check: Check, trace: Path, launcher: list[Word], *flags: Word) -> list[Any]:
    command = [*launcher, check.gpurewind, "replay", trace, "--engine", "gpu", "--json", *flags]
    runs: list[Any] = json.loads(check.run(*command).stdout)["runs"]
    differences = [text for text in map(disagreement, runs) if text]
    if differences:
        raise Failed(f"{len(differences)} of {len(runs)} replays differ; {differences[0]}")
    return runs


def time_error(runs: list[Any]) -> str:
    errors = [
        run["predicted"]["drained_ns"] / run["drained_ns"] - 1 for run in runs if run["drained_ns"]
    ]
    return f", time within {max(map(abs, errors)):.1%}" if errors else ""


def audit(report: dict[str, Any]) -> str:
    """The recorder has CUPTI watch for calls that get past its hooks."""
    kernels = sum(device["kernels"] or 0 for device in report["devices"])
    untimed = sum(device["estimated_operations"] or 0 for device in report["devices"])
    gaps = [
        line
        for line in report["not_covered"]
        if re.search("device times|bypassed|unknown version", line)
    ]
    text = f"{kernels} kernels hooked, {untimed} operations not timed by CUPTI"
    require(not gaps and report["lost_events"] == 0, f"{text}; {gaps or 'events were lost'}")
    # CUPTI cannot time what a failure left undone, or a kernel that it was made to flush while that
    # waited for a peer.
    require(untimed <= kernels / 50 or report["verdict"]["kind"] != "healthy", text)
    return text


def sample(check: Check, entry: dict[str, Any]) -> str:
    """`entry` is one of samples/list.json."""
    job, env = command_of(check, entry, entry["command"])
    with contextlib.ExitStack() as neighbours:
        if "beside" in entry:
            command, _ = command_of(check, entry, entry["beside"])
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            neighbour = neighbours.enter_context(check.start(command, **pipes))
            require(check.hears_from(neighbour), "the other process did not start")
        trace, ended = check.record("job", *job, flags=tuple(entry.get("record", ())), env=env)
    if ended.returncode == CANNOT_RUN_HERE:
        raise Skipped(last_line(ended.stdout))
    if ended.returncode == 127 and "library" in entry:
        raise Skipped(f"needs {entry['library']}")

    report = check.ask("report", trace)
    verdict: dict[str, str] = report["verdict"]
    expected = entry["verdicts"]
    require(
        verdict["kind"] in expected, f"{verdict['kind']}, not {expected[0]}: {verdict['summary']}"
    )
    if not any(device["kernels"] for device in report["devices"]):
        require(entry.get("host_only"), "no kernel was recorded")
        return verdict["kind"]

    audited = audit(report)
    flags: list[Word] = ["--max-inflight", "none,8"]
    runs = compare_engines(check, trace, [], *flags)
    if check.machine.every_policy and not entry.get("own_allocator"):
        flags += [f"--allocator={name}" for name in ALLOCATORS]
        runs += compare_engines(check, trace, [], *flags)
    text = f"{verdict['kind']}; {audited}; {len(runs)} replays as predicted{time_error(runs)}"
    return text + through_nccl(check, trace, entry, report) if entry.get("nccl") else text


def through_nccl(check: Check, trace: Path, entry: dict[str, Any], report: dict[str, Any]) -> str:
    launcher = [*torchrun(check, entry["ranks"]), "--no-python"]
    flags = [f"--nccl-library={lib}/libnccl.so.2" for lib in check.wheel_libraries("nccl")]
    # A preloaded NCCL, such as a site's own build, is the one that the job used.
    if "libnccl" in os.environ.get("LD_PRELOAD", ""):
        flags = []
    (run,) = compare_engines(check, trace, launcher, "--max-inflight", "8", *flags)
    recorded = sum(device["collectives"] or 0 for device in report["devices"])
    text = f"; {run['nccl_calls']} of {recorded} collectives through NCCL"
    require(run["nccl_calls"] == recorded > 0, text)
    return text + time_error([run])


def prediction(check: Check) -> str:
    """What a replay says of a queue limit, against the live job under that limit."""
    job, env = (check.program("run_ahead"), "--steps", 30), check.native_environment()
    trace, _ = check.record("unlimited", *job, env=env)
    texts = []
    for limit in (16, 64):
        (predicted,) = check.ask("replay", trace, "--max-inflight", limit)["runs"]
        paced, _ = check.record(f"limit-{limit}", *job, flags=("--max-inflight", limit), env=env)
        live = check.ask("report", paced)
        memory = peak_reserved(predicted) / peak_reserved(live) - 1
        span = predicted["span_ns"] / live["span_ns"] - 1
        texts.append(f"limit {limit}: peak reserved {memory:+.1%}, span {span:+.1%}")
        # One batch more or less is a matter of microseconds.
        batch = live["devices"][0]["peak_requested"]
        require(abs(peak_reserved(predicted) - peak_reserved(live)) <= batch, texts[-1])
    return "; ".join(texts)


def said(run: Any) -> str:
    return "; ".join(finding["text"] for finding in run["findings"])


def exact(check: Check) -> str:
    def replay(name: str, arguments: list[Word], *flags: Word) -> list[Any]:
        job = (check.program("train_network"), "--steps", 10, *arguments)
        capture = ("--capture", "kernels")
        trace, _ = check.record(name, *job, flags=capture, env=check.native_environment())
        answer = check.ask("replay", trace, "--engine=gpu", "--kernels=recorded", *flags)
        return list(answer["runs"])

    allocators = [f"--allocator={name}" for name in ("async", "torch", "direct")]
    runs = replay("sound", [], "--max-inflight=none,4", *allocators)
    for run in runs:
        counts = [each["counts"] for each in run["findings"] if each["kind"] == "checksums"]
        all_match = any(c["matched"] and not c["differed"] and not c["unchecked"] for c in counts)
        require(run["outcome"] == "fits" and all_match, f"under {run['allocator']}: {said(run)}")
    (run,) = replay("out-of-bounds", ["--bug", "out-of-bounds"], "--sync-each")
    culprits = [finding["name"] for finding in run["findings"] if finding["kind"] == "fault"]
    require(len(culprits) == 1 and "Embed" in str(culprits[0]), said(run) or "no fault was found")
    return f"{len(runs)} replays: {said(runs[0])}; the planted fault is in {culprits[0]}"


def exact_pytorch(check: Check) -> str:
    """Graphs, cuBLAS and cuDNN. Their checksums are only shown: some kernels add with atomics."""
    texts = []
    for name in ("cuda_graph", "convnet"):
        job, _ = command_of(check, {}, f"pytorch/{name}.py --steps 2")
        trace, _ = check.record(name, *job, flags=("--capture", "kernels"))
        (run,) = check.ask("replay", trace, "--engine=gpu", "--kernels=recorded")["runs"]
        texts.append(f"{name}: {said(run)}")
        kinds = {finding["kind"] for finding in run["findings"]}
        is_whole = not kinds & {"not-replayed", "call-refused", "fault"}
        require(run["outcome"] == "fits" and is_whole, texts[-1])
    return "; ".join(texts)

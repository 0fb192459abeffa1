"""What a simulation predicts for a limit or an allocator, against the live job under it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import probes
from harness import MIB, Check, Skipped, TorchJob, TorchJobs, Word, require
from replays import compare_engines, describe, peak_reserved

LIMITS = ["none", "256", "32", "8", "2"]
OTHER_ALLOCATORS = {"expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}
# A batch or two more or less is a matter of microseconds.
MEMORY_SLACK = 96 * MIB
MEMORY_TOLERANCE = 0.1


def limit_flags(limit: str) -> list[str]:
    return [] if limit == "none" else ["--max-inflight", limit]


def against_live(check: Check, name: str, *settings: Word, slack: int = MEMORY_SLACK) -> str:
    """Predicts the run `name` from the one that had no limit."""
    (predicted,) = check.ask("replay", check.trace("limit-none"), *settings)["runs"]
    live = check.ask("report", check.trace(name))
    # Only a replay gives the peak of pinned memory.
    (as_recorded,) = check.ask("replay", check.trace(name))["runs"]
    peaks = {"peak_reserved": peak_reserved(live), "peak_pinned": as_recorded["peak_pinned"]}
    texts, is_within = [], True
    for peak, measured in peaks.items():
        if measured:
            least, most = predicted["range"][peak] or (0, 0)
            margin = slack + MEMORY_TOLERANCE * measured
            is_within &= least - margin <= measured <= most + margin
            stated = f"{least // MIB}" if least == most else f"{least // MIB} to {most // MIB}"
            texts.append(f"{peak[5:]} {measured // MIB} MiB, predicted {stated}")
    texts.append(f"predicted span {predicted['span_ns'] / live['span_ns'] - 1:+.1%}")
    check.row.figures[name] = {
        "live": {**peaks, "span_ns": live["span_ns"]},
        "predicted": {**predicted["range"], "span_ns": predicted["span_ns"]},
    }
    require(is_within, "; ".join(texts))
    return "; ".join(texts)


def measured_replay(check: Check, limit: str) -> str:
    flags: list[Word] = ["--max-inflight", limit, "-o", check.trace(f"replayed-{limit}")]
    return describe(compare_engines(check, check.trace("limit-none"), *flags))


def run_matrix(
    check: Check, words: Sequence[Word], allocators: dict[str, str], more: dict[str, TorchJob]
) -> TorchJobs:
    """Leaves the jobs in `more` to the caller."""
    runs: dict[str, tuple[str, str | None]] = {
        f"limit-{limit}": (limit, None)
        for limit in (["none", "8"] if check.machine.brief else LIMITS)
    }
    for name, options in allocators.items():
        limits = ["8"] if check.machine.brief else ["none", "8"]
        runs.update({f"{name}-{limit}": (limit, options) for limit in limits})
    planned = {
        name: TorchJob(words, limit_flags(limit), {"PYTORCH_CUDA_ALLOC_CONF": setting or ""})
        for name, (limit, setting) in runs.items()
    }
    jobs = TorchJobs(check, {**planned, **more})
    jobs.run("limit-none")

    def compare(name: str, limit: str, setting: str | None) -> str:
        if name != "limit-none":
            jobs.run(name)
        allocator = [f"--allocator=torch:{setting}"] if setting else []
        return against_live(check, name, "--max-inflight", limit, *allocator)

    for name, (limit, setting) in runs.items():
        check.part(name, compare, name, limit, setting)
    check.part("replay", measured_replay, check, "8")
    return jobs


def matrix_prefetch(check: Check) -> None:
    """Also keeps PyTorch's own view of the same job, to calibrate the recorder's by."""
    words: list[Word] = ["pytorch/prefetch.py", f"--steps={check.size(80, 12)}"]
    profiled = ["frameworks/profiled.py", check.script(words[0]), *words[1:]]
    more = {"unrecorded": TorchJob(words, None), "profiled": TorchJob(profiled, None)}
    jobs = run_matrix(check, words, OTHER_ALLOCATORS, more)

    def profile() -> str:
        jobs.run("profiled")
        timeline, memory = (
            check.ask("report", check.scratch / name)["devices"][0]
            for name in ("profile.json.gz", "snapshot.pickle")
        )
        text = f"{timeline['kernels']} kernels, {memory['peak_reserved'] // MIB} MiB reserved"
        require(timeline["kernels"] and memory["peak_reserved"], text)
        return text

    def claims() -> str:
        segments = check.scratch / "segments.json"
        if not segments.exists():
            raise Skipped("the profiled job left no segments")
        return probes.claims(check, json.loads(segments.read_text()))

    check.part("unrecorded", lambda: jobs.run("unrecorded").stdout.splitlines()[-1])
    check.part("profile and snapshot", profile)
    check.part("segments' addresses", claims)


def matrix_upload_loop(check: Check) -> None:
    run_matrix(check, ["pytorch/upload_loop.py", f"--steps={check.size(60, 12)}"], {}, {})


def matrix_transformer(check: Check) -> None:
    run_matrix(check, ["frameworks/bf16_transformer.py", check.size(12, 2)], {}, {})


def prediction(check: Check) -> None:
    """The same for the driver's own pool."""
    job, env = (check.program("run_ahead"), "--steps", 30), check.native_environment()
    trace, _ = check.record("limit-none", *job, env=env)
    figures: dict[str, Any] = check.ask("report", trace)["devices"][0]

    def compare(limit: str) -> str:
        check.record(f"limit-{limit}", *job, flags=limit_flags(limit), env=env)
        batch = figures["peak_requested"]
        return against_live(check, f"limit-{limit}", "--max-inflight", limit, slack=batch)

    for limit in ("16", "64"):
        check.part(f"limit-{limit}", compare, limit)

"""What the real CUPTI costs a job, and how it behaves beside a profiler, a hang and its own end."""

from __future__ import annotations

import re
import shutil
import time
from typing import Any

from harness import MIB, Check, Failed, Skipped, TorchJob, TorchJobs, answers, last_line, require

MODES = ["off", "auto", "always"]
# What the default may take of the device's memory as a job goes on.
LARGEST_GROWTH = 128 * MIB


def device_times(mode: str | None) -> list[str] | None:
    return None if mode is None else ["--device-times", mode]


def cupti_gaps(report: dict[str, Any]) -> list[str]:
    return [line for line in report["not_covered"] if re.search("CUPTI|device times", line)]


def run_graphs(check: Check, mode: str | None, kernels: int, seconds: int) -> str:
    name = mode or "unrecorded"
    job = (check.program("gpu_probe"), "graphs", kernels, seconds)
    env = check.native_environment()
    if mode is None:
        ended = check.run(*job, env=env)
    else:
        _, ended = check.record(name, *job, flags=["--device-times", mode], env=env)
    series: dict[str, list[int]] = {}
    for key, value in answers(ended):
        series.setdefault(key, []).append(value)
    check.row.figures[name] = series

    def trend(key: str) -> str:
        return f"{series[key][0] / 1000:.0f} to {series[key][-1] / 1000:.0f} µs"

    growth = series["free_at_start"][0] - min(series["free"])
    plain = check.row.figures.get("unrecorded", series)
    at_once = plain["free_at_start"][0] - series["free_at_start"][0]
    text = (
        f"{sum(series['kernels']):,} kernels; device memory {at_once // MIB:+} MiB at once and "
        f"{growth // MIB:+} since, host memory "
        f"{(series['host_memory'][-1] - series['host_memory'][0]) // MIB:+} MiB; a graph takes "
        f"{trend('graph_time')}, its launch {trend('launch_time')}, other threads "
        f"{trend('background_cpu')} of CPU"
    )
    if mode in ("auto", "always"):
        # Only the end, where times go wrong if they ever do: the whole can be too much to read.
        report = check.ask("report", check.trace(name), "--last", "2s")
        untimed = sum(device["estimated_operations"] or 0 for device in report["devices"])
        text = "; ".join([text, f"{untimed:,} untimed in the last 2 s", *cupti_gaps(report)])
    require(mode == "always" or growth <= LARGEST_GROWTH, text)
    return text


def cupti_graphs(check: Check) -> None:
    """A graph of 1,000 kernels, until well past the point at which `auto` stops."""
    for mode in [None, *MODES]:
        kernels = check.size(2_000_000 if mode == "always" else 500_000, 50_000)
        check.part(mode or "unrecorded", run_graphs, check, mode, kernels, 6)


def cupti_long_run(check: Check) -> str:
    """Others saw CUPTI's times turn to zero after 25 million records."""
    seconds = int((check.deadline - time.monotonic()) * 0.6)
    return run_graphs(check, "always", check.size(30_000_000, 50_000), seconds)


def hung_kernel(check: Check) -> None:
    finished = 200

    def kill_beside(name: str, behind: int) -> str:
        job = (check.program("gpu_probe"), "hang", finished, behind)
        trace, _ = check.record(name, *job, env=check.native_environment(), may_fail=True)
        figures = check.ask("report", trace)["devices"][0]
        kept, untimed = figures["kernels"], figures["estimated_operations"]
        text = f"killed beside a hung kernel: {kept} launches kept, {untimed} without CUPTI's times"
        require(kept > finished + min(behind, 500), text)
        require(check.row.record_flags or kept - untimed >= finished, text)
        return text

    check.part("alone", kill_beside, "alone", 0)
    check.part("full queue", kill_beside, "full-queue", 20_000)


def host_bound(check: Check) -> None:
    """A step of small operations, whose time is all the host's."""
    words = ["frameworks/host_bound.py", check.size(100, 5)]
    modes = {mode or "unrecorded": mode for mode in [None, *MODES]}
    jobs = TorchJobs(check, {name: TorchJob(words, device_times(m)) for name, m in modes.items()})

    def measure(name: str) -> str:
        step = check.row.figures[name] = dict(answers(jobs.run(name)))["step"]
        more = step / check.row.figures.get("unrecorded", step) - 1
        return f"{step / 1000:.0f} µs a step, {more:+.1%}"

    for name in modes:
        check.part(name, measure, name)


def same_profile(check: Check, name: str, plain: dict[str, int], recorded: dict[str, int]) -> str:
    check.row.figures[name] = {"unrecorded": plain, "recorded": recorded}
    if not any(plain.values()):
        raise Skipped("the profiler sees no kernel even without the recorder")
    text = ", ".join(f"{key} {recorded[key]} of {count}" for key, count in plain.items())
    require(all(recorded[key] >= count for key, count in plain.items()), f"recorded: {text}")
    return text


def torch_profiler(check: Check) -> None:
    """The user's first profile is CUPTI's second session, so each kind has a process of its own."""
    kinds = ["eager", "graph"]
    jobs = TorchJobs(
        check,
        {
            f"{kind}{suffix}": TorchJob(["frameworks/torch_profiler.py", kind], flags)
            for kind in kinds
            for suffix, flags in (("-unrecorded", None), ("", ()))
        },
    )

    def compare(kind: str) -> str:
        plain, recorded = (dict(answers(jobs.run(name))) for name in (f"{kind}-unrecorded", kind))
        return same_profile(check, kind, plain, recorded)

    for kind in kinds:
        check.part(kind, compare, kind)


def jax_profiler(check: Check) -> str:
    check.module_folder("jax")
    job = (check.machine.python, check.script("frameworks/jax_steps.py"), "--profile")
    plain = dict(answers(check.run(*job)))
    return same_profile(check, "jax", plain, dict(answers(check.record("jax", *job)[1])))


def cupti_finalize(check: Check) -> None:
    """Either answer passes: the recorder does not call it."""

    def answer(name: str, is_busy: bool) -> str:
        job = (check.program("gpu_probe"), "cupti-finalize", int(is_busy))
        ended = check.run("timeout", "-s", "KILL", 15, *job, env=env, may_fail=True)
        found = check.row.figures[name] = dict(answers(ended))
        if "launch_disabled" not in found:
            raise Failed(f"CUPTI does not trace: {last_line(ended.stderr)}")
        if "launch_finalized" not in found or found["status"] != 0:
            return f"NOT safe: status {found.get('status')}, exit code {ended.returncode}"
        stages = ("before", "traced", "disabled", "finalized")
        launches = ", ".join(f"{found[f'launch_{stage}']} {stage}" for stage in stages)
        is_whole = ended.returncode == 0 and found["second_session"] >= found["first_session"]
        return (
            f"{'safe' if is_whole else 'NOT safe'}: the next session timed "
            f"{found.get('second_session')} of {found['kernels']} kernels; "
            f"{found['memory_returned'] // MIB} MiB came back; ns a launch: {launches}"
        )

    if shutil.which("timeout") is None:
        raise Skipped("needs timeout")
    env = check.native_environment()
    check.part("idle", answer, "idle", False)
    check.part("busy", answer, "busy", True)

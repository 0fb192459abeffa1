"""Records, reports and replays the jobs of samples/list.json."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from harness import Check, Ended, JobHarmed, Skipped, Word, last_line, require
from replays import compare_engines, describe

ALLOCATORS = ["torch", "torch:expandable_segments:True", "async", "direct", "cupy", "bfc"]
# A replay takes as long as its job did, compilation and all.
LONGEST_REPLAY_SECONDS = 3
Entry = dict[str, Any]


def torchrun(check: Check, ranks: int) -> list[Word]:
    """In a network with only loopback, since its store listens on every interface."""
    check.module_folder("torch")
    if check.machine.gpus < ranks:
        raise Skipped(f"needs {ranks} GPUs")
    confined = [check.machine.python, check.machine.folder / "check/loopback.py"]
    tried = check.run(*confined, "true", may_fail=True)
    if tried.returncode != 0:
        raise Skipped(last_line(tried.stderr))
    return [
        *confined,
        *(check.machine.python, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]


def command_of(check: Check, entry: Entry, words: str) -> tuple[list[Word], dict[str, str]]:
    file, *arguments = words.split()
    if not file.endswith(".py"):
        libraries = check.wheel_libraries(entry["library"]) if "library" in entry else []
        return [check.program(file), *arguments], check.native_environment(*libraries)
    for module in entry.get("needs", ["torch"]):
        check.module_folder(module)
    launcher = torchrun(check, entry["ranks"]) if "ranks" in entry else [check.machine.python]
    return [*launcher, check.script(file), *arguments], {}


def record(check: Check, entry: Entry) -> tuple[Path, Ended]:
    job, env = command_of(check, entry, entry["command"])
    if entry.get("try_unrecorded"):
        alone = check.run(*job, env=env, may_fail=True)
        if alone.returncode != 0:
            raise Skipped(f"fails without the recorder: {last_line(alone.stderr)}")
    neighbour = None
    if "beside" in entry:
        neighbour = check.start(*command_of(check, entry, entry["beside"])[0])
        neighbour.await_output()
        require(neighbour.process.poll() is None, "the other process did not start")
    trace, ended = check.record("job", *job, flags=entry.get("record", ()), env=env, may_fail=True)
    if neighbour:
        neighbour.stop()
    if ended.returncode == 127 and "library" in entry:
        raise Skipped(f"needs {entry['library']}")
    return trace, ended


def total(report: Any, figure: str) -> int:
    return sum(device[figure] or 0 for device in report["devices"])


def verdict(entry: Entry, report: Any, ended: Ended) -> str:
    found, expected = report["verdict"], entry["verdicts"]
    if found["kind"] not in expected and expected == ["healthy"] and ended.returncode != 0:
        raise JobHarmed(f"exit code {ended.returncode}, {found['kind']}: {found['summary']}")
    require(found["kind"] in expected, f"{found['kind']}, not {expected[0]}: {found['summary']}")
    require(total(report, "kernels") or entry.get("host_only"), "no kernel was recorded")
    return str(found["kind"])


def culprit(entry: Entry, report: Any) -> str:
    """CUPTI may lose the times of all that ran shortly before a fault."""
    names = [suspect["name"] for suspect in report["verdict"]["figures"].get("suspects", [])]
    places = [place for place, name in enumerate(names, 1) if entry["kernel"] in name]
    require(places, f"{entry['kernel']} is not among {len(names)} suspects")
    text = f"{entry['kernel']} is suspect {places[0]} of {len(names)}"
    require(places[0] == 1, text)
    return text


def audit(check: Check, report: Any) -> str:
    """The recorder has CUPTI watch for calls that get past its hooks."""
    if check.row.record_flags:
        raise Skipped("a layer is off")
    kernels, untimed = total(report, "kernels"), total(report, "estimated_operations")
    is_healthy = report["verdict"]["kind"] == "healthy"
    # The recorder means to stop there, and a kernel that faults has no times to give.
    by_design = "first graph|stopped after" + ("" if is_healthy else "|gave no times")
    lines = [
        x for x in report["not_covered"] if re.search("device times|bypassed|unknown version", x)
    ]
    stops = [line for line in lines if re.search(by_design, line)]
    gaps = [line for line in lines if line not in stops]
    text = "; ".join([f"{kernels} kernels hooked, {untimed} operations not timed by CUPTI", *stops])
    require(not gaps and report["lost_events"] == 0, f"{text}; {gaps or 'events were lost'}")
    # CUPTI cannot time what a failure left undone, or a kernel that it was made to flush while that
    # waited for a peer.
    require(untimed <= kernels / 50 or stops or not is_healthy, text)
    return text


def simulation(check: Check, trace: Path) -> str:
    answer = check.ask("replay", trace)
    is_reproduced = answer["baseline_reproduced"]
    require(is_reproduced is not False, "; ".join(map(str, answer["baseline_differences"])))
    return "reproduces the recording" if is_reproduced else "ran, with nothing to check it by"


def replay(check: Check, trace: Path, entry: Entry, report: Any) -> str:
    is_long = report["span_ns"] > LONGEST_REPLAY_SECONDS * 1e9
    # The end of a job that failed depends on all that came before it.
    is_cut = is_long and report["verdict"]["kind"] == "healthy" and "ranks" not in entry
    flags: list[Word] = ["--last", f"{LONGEST_REPLAY_SECONDS}s"] if is_cut else []
    flags += ["--max-inflight", "none" if is_long else "none,8"]
    runs = compare_engines(check, trace, *flags)
    if check.machine.every_policy and not entry.get("own_allocator"):
        runs += compare_engines(check, trace, *flags, *(f"--allocator={a}" for a in ALLOCATORS))
    return describe(runs)


def through_nccl(check: Check, trace: Path, entry: Entry, report: Any) -> str:
    launcher = [*torchrun(check, entry["ranks"]), "--no-python"]
    flags = [f"--nccl-library={lib}/libnccl.so.2" for lib in check.wheel_libraries("nccl")]
    # A preloaded NCCL, such as a site's own build, is the one that the job used.
    if "libnccl" in os.environ.get("LD_PRELOAD", ""):
        flags = []
    (run,) = compare_engines(check, trace, "--max-inflight", "8", *flags, launcher=launcher)
    recorded = total(report, "collectives")
    text = f"{run['nccl_calls']} of {recorded} collectives through NCCL"
    require(run["nccl_calls"] == recorded > 0, text)
    return f"{text}; {describe([run])}"


def view(check: Check, trace: Path) -> str:
    picture = check.scratch / "view.png"
    check.run(check.gpurewind, "view", trace, "--screenshot", picture)
    require(picture.read_bytes().startswith(b"\x89PNG"), "the screenshot is no picture")
    return f"drew {picture.name}"


def sample(check: Check, entry: Entry) -> None:
    trace, ended = record(check, entry)
    report = check.ask("report", trace)
    check.part("verdict", verdict, entry, report, ended)
    if "kernel" in entry:
        check.part("kernel", culprit, entry, report)
    if not total(report, "kernels"):
        return
    check.part("audit", audit, check, report)
    if entry.get("shares_gpu"):
        return
    check.part("simulation", simulation, check, trace)
    check.part("replay", replay, check, trace, entry, report)
    if entry.get("nccl"):
        check.part("replay with NCCL", through_nccl, check, trace, entry, report)
    if entry.get("view"):
        check.part("view", view, check, trace)

"""What the recorder and the replay assume about a driver, and could not read in its manual.

Each function returns what it measured, or raises Failed where that contradicts an assumption.
"""

from __future__ import annotations

import json
import os
from typing import Any

from harness import MIB, Check, Word, answers, require

ASSUMED_QUEUE = 1022


def ask(check: Check, *question: Word, env: dict[str, str] | None = None) -> dict[str, int]:
    found = dict(answers(check.run(check.program("gpu_probe"), *question, env=env)))
    check.row.figures[" ".join([str(question[0]), *(env or {}).values()])] = found
    return found


def connections(count: int) -> dict[str, str]:
    return {"CUDA_DEVICE_MAX_CONNECTIONS": str(count)}


def device(check: Check) -> str:
    ended = check.run(check.program("gpu_probe"), "device")
    found = dict(answers(ended))
    check.machine.gpus, check.machine.name = found["gpus"], ended.stdout.split("name ")[1].strip()
    system = os.uname()
    return (
        f"{found['gpus']} x {check.machine.name}, {found['memory'] // MIB} MiB, "
        f"driver for CUDA {found['driver'] // 1000}.{found['driver'] % 1000 // 10}; "
        f"{check.machine.cores} cores, {system.sysname} {system.release}"
    )


def doctor(check: Check) -> str:
    command = [check.gpurewind, "doctor", "--run", "--json", "--python", check.machine.python]
    ended = check.run(*command, env=check.native_environment())
    found: dict[str, Any] = {each["name"]: each for each in json.loads(ended.stdout)["checks"]}
    check.row.figures.update(found)
    run = found.pop("run")
    require(run["state"] == "ok", f"{run['found']}; {run['remedy']}")
    lacking = [
        f"{name} is {each['state']}" for name, each in found.items() if each["state"] != "ok"
    ]
    return "; ".join([run["found"], *lacking])


def timer(check: Check) -> str:
    found = ask(check, "timer")
    text = (
        f"tick {found['tick']} ns, launch latency {found['latency']} ns, gap {found['gap']} ns; "
        f"100 ms took {found['by_stamps'] / 1e6:.3f} by stamps, {found['by_events'] / 1e6:.3f} "
        "by events"
    )
    # Events also count any time that the host took between its three calls.
    require(100e6 <= found["by_stamps"] < 101e6 and found["by_events"] > 99e6, text)
    require(found["tick"] <= 2000, text)
    return text


def queue_depth(check: Check) -> str:
    found = ask(check, "queue")
    text = (
        f"{found['kernels']} kernels; {found['with_events']} with an event each, "
        f"{found['with_markers']} with a marker each"
    )
    require(abs(found["kernels"] - ASSUMED_QUEUE) < 100, f"{text}; {ASSUMED_QUEUE} is assumed")
    return text


def markers(check: Check) -> str:
    found = ask(check, "markers")
    require(found["arrived"], "/dev/shm was pinned, but the markers did not reach the file")
    host, stream = found["marker_host"], found["marker_device"]
    return f"/dev/shm can be pinned; a marker costs the host {host} ns, and its stream {stream} ns"


def overlap(check: Check) -> None:
    """The next kernel must start beside a collective, though a marker stands behind that."""

    def judge(found: dict[str, int], baseline: int) -> str:
        text = (
            f"of {found['streams']} streams, {found['alone']} overlap a kernel, "
            f"{found['with_event']} behind an event, {found['with_marker']} behind a marker"
        )
        require(min(found["alone"], found["with_marker"]) >= baseline, text)
        return text

    def plain(count: int) -> str:
        found = ask(check, "overlap", env=connections(count))
        return judge(found, found["alone"])

    def recorded() -> str:
        job = (check.program("gpu_probe"), "overlap")
        _, ended = check.record(
            "overlap", *job, env={**check.native_environment(), **connections(8)}
        )
        return judge(dict(answers(ended)), ask(check, "overlap", env=connections(8))["with_marker"])

    check.part("1 connection", plain, 1)
    check.part("8 connections", plain, 8)
    check.part("recorded", recorded)


def event_times(check: Check) -> str:
    found = ask(check, "events")
    return (
        f"a timed event costs its stream {found['timed_device']} ns, "
        f"and one without timing {found['plain_device']} ns"
    )


def many_streams(check: Check) -> str:
    slowdowns = []
    for count in (1, 8, 32):
        found = ask(check, "many-streams", env=connections(count))
        slowdowns.append(f"{found['took'] / found['ideal']:.2f} with {count}")
    return f"a ring of 16 streams, over its ideal time: {', '.join(slowdowns)} connections"


def kernel_handles(check: Check) -> str:
    found = ask(check, "kernel-handles")
    text = "for a CUkernel, " + ", ".join(f"{call} gives {code}" for call, code in found.items())
    # A capture takes a handle for a CUfunction if it has a function's name.
    prefix = "cuFunc" if found["cuFuncGetName"] == 0 else "cuKernel"
    require(found[f"{prefix}GetParamInfo"] == 0, text)
    return text


def allocation_times(check: Check) -> str:
    found = ask(check, "allocation-times")
    return "ms for 2, 32 and 512 MiB: " + "; ".join(
        f"{call} " + ", ".join(f"{found[f'{call}_{mib}_mib'] / 1e6:.2f}" for mib in (2, 32, 512))
        for call in ("cuMemAlloc", "cuMemHostAlloc", "cuMemMap", "pool")
    )


def full_pool(check: Check) -> str:
    found = ask(check, "full-pool")
    short = (found["free"] - found["given"]) // MIB
    holes = "joins" if found["joins_holes"] else "does not join"
    return f"the pool gives all but {short} MiB of what was free, and {holes} its holes"


def pool_growth(check: Check) -> str:
    found = {name: size / MIB for name, size in ask(check, "pool").items()}
    text = (
        f"{found['after_one_byte']:g} MiB for a byte, {found['after_40_mib']:g} with 40 MiB more, "
        f"{found['after_freeing']:g} once freed; pages of {found['granularity']:g} MiB"
    )
    require(list(found.values()) == [32, 64, 0, 2], f"{text}; 32, 64, 0 and 2 are assumed")
    return text


def claims(check: Check, bounds: list[int]) -> str:
    """`bounds` are the starts and ends of another process's segments, by turns."""
    claimed = ask(check, "claims", *bounds)["claimed"]
    fine, coarse = (ask(check, "hints", mib * MIB, *bounds)["followed"] for mib in (2, 32))
    text = (
        f"{claimed} of {len(bounds) // 2} segments of another process could be claimed; the driver "
        f"follows {fine} hints aligned to 2 MiB, and {coarse} aligned to 32 MiB"
    )
    require(2 * claimed == len(bounds), f"{text}; exact replays will relocate instead")
    return text


def fixed_addresses(check: Check) -> str:
    return claims(check, list(ask(check, "address").values()))


def overhead(check: Check) -> str:
    launches = 10_240
    plain = ask(check, "launches", launches)["each"]
    job = (check.program("gpu_probe"), "launches", launches)
    trace, ended = check.record("launches", *job, env=check.native_environment())
    recorded = dict(answers(ended))["each"]
    kept = check.ask("report", trace)["devices"][0]["kernels"]
    text = f"a launch takes {plain} ns, and {recorded} ns recorded, in the quickest batch of 256"
    require(kept >= launches, f"{text}; only {kept} of {launches} were kept")
    return text

"""What the recorder and the replay assume about a driver, and could not read in its manual.

Each function returns what it measured, or raises Failed where that contradicts an assumption.
"""

from __future__ import annotations

from harness import Check, require

MIB = 1 << 20
ASSUMED_QUEUE = 1022


def words(output: str) -> dict[str, str]:
    return dict(line.split(" ", 1) for line in output.splitlines() if " " in line)


def ask(check: Check, *question: object) -> dict[str, int]:
    output = check.run(check.program("gpu_probe"), *question).stdout
    return {name: int(value) for name, value in words(output).items()}


def device(check: Check) -> str:
    found = words(check.run(check.program("gpu_probe"), "device").stdout)
    check.machine.gpus, check.machine.name = int(found["gpus"]), found["name"]
    driver = int(found["driver"])
    check.run(check.gpurewind, "doctor", env=check.native_environment(), may_fail=True)
    return (
        f"{found['gpus']} x {found['name']}, {int(found['memory']) // MIB} MiB, "
        f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}"
    )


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
    host, stream = found["host_cost"], found["device_cost"]
    return f"/dev/shm can be pinned; a marker costs the host {host} ns, and its stream {stream} ns"


def pool_growth(check: Check) -> str:
    found = {name: size / MIB for name, size in ask(check, "pool").items()}
    text = (
        f"{found['after_one_byte']:g} MiB for a byte, {found['after_40_mib']:g} with 40 MiB more, "
        f"{found['after_freeing']:g} once freed; pages of {found['granularity']:g} MiB"
    )
    require(list(found.values()) == [32, 64, 0, 2], f"{text}; 32, 64, 0 and 2 are assumed")
    return text


def fixed_addresses(check: Check) -> str:
    tries = 3
    claimed = sum(
        ask(check, "claim", ask(check, "address")["address"])["claimed"] for _ in range(tries)
    )
    text = f"{claimed} of {tries} addresses of another process could be reserved"
    require(claimed == tries, f"{text}; exact replays will relocate instead")
    return text


def hung_kernel(check: Check) -> str:
    finished = 200
    job = (check.program("gpu_probe"), "hang", finished)
    trace, _ = check.record("hang", *job, env=check.native_environment())
    figures = check.ask("report", trace)["devices"][0]
    text = (
        f"killed beside a hung kernel: {figures['kernels']} launches kept, "
        f"{figures['estimated_operations']} without CUPTI's times"
    )
    require(figures["kernels"] > finished and figures["estimated_operations"] <= 1, text)
    return text


def overhead(check: Check) -> str:
    launches = 10_240
    plain = ask(check, "launches", launches)["each"]
    job = (check.program("gpu_probe"), "launches", launches)
    trace, ended = check.record("launches", *job, env=check.native_environment())
    recorded = int(words(ended.stdout)["each"])
    kept = check.ask("report", trace)["devices"][0]["kernels"]
    text = f"a launch takes {plain} ns, and {recorded} ns recorded, in the quickest batch of 256"
    require(kept >= launches, f"{text}; only {kept} of {launches} were kept")
    return text


ALL = [timer, queue_depth, markers, pool_growth, fixed_addresses, hung_kernel, overhead]

"""Which checks there are. Those that can tell most come first, in case time runs out."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cupti_checks
import exact
import fit
import jobs
import matrix
import probes
from harness import Check, Skipped

Body = Callable[[Check], "str | None"]

# The frameworks are read from the disk while these run. A name is an entry of samples/list.json.
NATIVE: list[Body | str] = [
    probes.device,
    probes.doctor,
    "train-network",
    "static-runtime",
    cupti_checks.cupti_graphs,
    cupti_checks.hung_kernel,
    probes.markers,
    probes.overlap,
    probes.timer,
    probes.queue_depth,
    probes.overhead,
    probes.pool_growth,
    probes.full_pool,
    probes.allocation_times,
    probes.event_times,
    probes.many_streams,
    probes.kernel_handles,
    probes.fixed_addresses,
    "run-ahead",
    exact.exact,
]
FRAMEWORKS: list[Body | str] = [
    "transformers",
    fit.fit,
    "stale-pointer",
    "device-assert",
    "device-trap",
    matrix.matrix_prefetch,
    cupti_checks.torch_profiler,
    cupti_checks.host_bound,
    "jax",
    cupti_checks.jax_profiler,
    "compile-graphs",
    exact.exact_pytorch,
    matrix.matrix_upload_loop,
    matrix.matrix_transformer,
    cupti_checks.cupti_finalize,
    matrix.prediction,
]

# Of the whole run's time, so that a check which hangs leaves the others theirs.
NATIVE_SHARE = 1 / 10
FRAMEWORK_SHARE = 1 / 5


@dataclass
class Planned:
    name: str
    body: Body
    share: float = FRAMEWORK_SHARE
    shares_gpu: bool = False


def not_listed(_: Check) -> str:
    raise Skipped("samples/list.json does not say how to run it")


def all_checks(folder: Path) -> list[Planned]:
    scripts = folder / "check/jobs"
    entries = json.loads((scripts / "list.json").read_text())

    def plan(check: Body | str, share: float = FRAMEWORK_SHARE) -> Planned:
        if not isinstance(check, str):
            return Planned(check.__name__.replace("_", "-"), check, share)
        body = functools.partial(jobs.sample, entry=entries[check])
        return Planned(check, body, share, entries[check].get("shares_gpu", False))

    checks = [*(plan(check, NATIVE_SHARE) for check in NATIVE), *map(plan, FRAMEWORKS)]
    others = [plan(name) for name in entries if name not in NATIVE + FRAMEWORKS]
    checks += sorted(others, key=lambda check: check.shares_gpu)
    listed = {entry["command"].split()[0] for entry in entries.values()}
    for script in sorted(scripts.glob("*/*.py")):
        is_sample = script.parent.name != "frameworks" and "__main__" in script.read_text()
        if is_sample and str(script.relative_to(scripts)) not in listed:
            checks.append(Planned(script.stem, not_listed))
    return [*checks, plan(cupti_checks.cupti_long_run, 1 / 3)]

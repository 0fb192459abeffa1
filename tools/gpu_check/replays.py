"""Compares a replay on the GPU with its simulation."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import MIB, Check, Failed, Word

# The `async` model grows by 32 MiB, and knows no fragmentation.
POOL_SLACK = 64 * MIB
POOL_TOLERANCE = 0.05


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
    # Both engines ask the same model, so only the driver's own figure can show that it is wrong.
    for device in run["devices"]:
        pool, model = device["pool_peak_reserved"], device["peak_reserved"]
        if pool and model and abs(pool - model) > POOL_SLACK + POOL_TOLERANCE * model:
            return f"{setting}: the driver's pool held {pool // MIB} MiB, the model {model // MIB}"
    return None


def describe(runs: list[Any]) -> str:
    text = f"{len(runs)} as predicted"
    errors = [r["predicted"]["drained_ns"] / r["drained_ns"] - 1 for r in runs if r["drained_ns"]]
    if errors:
        text += f", time within {max(map(abs, errors)):.1%}"
    pools = [
        abs(device["pool_peak_reserved"] - device["peak_reserved"])
        for run in runs
        for device in run["devices"]
        if device["pool_peak_reserved"] and device["peak_reserved"]
    ]
    if pools:
        text += f", the driver's pool within {max(pools) // MIB} MiB of the model"
    return text


def compare_engines(
    check: Check, trace: Path, *flags: Word, launcher: Sequence[Word] = ()
) -> list[Any]:
    command = [*launcher, check.gpurewind, "replay", trace, "--engine", "gpu", "--json", *flags]
    runs: list[Any] = json.loads(check.run(*command).stdout)["runs"]
    differences = [text for text in map(disagreement, runs) if text]
    if differences:
        raise Failed(f"{len(differences)} of {len(runs)} replays differ; {differences[0]}")
    return runs

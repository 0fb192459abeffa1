"""Checks gpurewind on this machine's GPUs, and leaves one archive of results, logs and traces."""

from __future__ import annotations

import argparse
import functools
import json
import re
import shutil
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import jobs
import probes
from harness import Check, Failed, Machine, Skipped

FOLDER = Path(__file__).resolve().parents[1]
LARGEST_TRACE = 1 << 20
# No check may use up the others' time, or start with too little of its own.
LARGEST_SHARE = 1 / 5
FEWEST_SECONDS = 20


@dataclass
class Row:
    check: str
    result: str
    seconds: float
    found: str

    def line(self) -> str:
        return f"{self.check:<28}{self.result:<7}{self.seconds:7.1f}  {self.found}"


def not_listed(_: Check) -> str:
    raise Skipped("samples/list.json does not say how to run it")


def all_checks() -> dict[str, Callable[[Check], str]]:
    """The most telling come first, in case time runs out."""
    checks: dict[str, Callable[[Check], str]] = {"device": probes.device}
    for probe in [*probes.ALL, jobs.exact, jobs.exact_pytorch, jobs.prediction]:
        checks[probe.__name__.replace("_", "-")] = probe
    entries = json.loads((FOLDER / "check/jobs/list.json").read_text())
    for name, entry in entries.items():
        checks[name] = functools.partial(jobs.sample, entry=entry)
    listed = {entry["command"].split()[0] for entry in entries.values()}
    for script in sorted((FOLDER / "check/jobs").glob("*/*.py")):
        name = str(script.relative_to(FOLDER / "check/jobs"))
        if name not in listed and "__main__" in script.read_text():
            checks[script.stem] = not_listed
    return checks


def perform(body: Callable[[Check], str], check: Check) -> tuple[str, str]:
    try:
        return "pass", body(check)
    except Skipped as reason:
        return "skip", str(reason)
    except Failed as reason:
        return "FAIL", str(reason)
    except Exception as error:
        check.note(traceback.format_exc())
        return "FAIL", f"{type(error).__name__}: {error}"


def keep_small_traces(scratch: Path, folder: Path) -> None:
    for trace in scratch.glob("*.rewind"):
        if sum(file.stat().st_size for file in trace.rglob("*")) <= LARGEST_TRACE:
            shutil.copytree(trace, folder / trace.name)


def run_checks(
    checks: dict[str, Callable[[Check], str]], machine: Machine, seconds: float, results: Path
) -> list[Row]:
    end = time.monotonic() + seconds
    (results / "logs").mkdir(parents=True)
    rows: list[Row] = []
    try:
        for name, body in checks.items():
            start = time.monotonic()
            with tempfile.TemporaryDirectory(dir=results.parent) as scratch:
                deadline = min(end, start + max(seconds * LARGEST_SHARE, FEWEST_SECONDS))
                check = Check(machine, Path(scratch), results / f"logs/{name}.txt", deadline)
                if rows and machine.gpus == 0:
                    result, found = "skip", "no GPU"
                elif rows and end - start < FEWEST_SECONDS:
                    result, found = "skip", f"out of time; run it with --only {name}"
                else:
                    result, found = perform(body, check)
                keep_small_traces(check.scratch, results / "traces" / name)
            rows.append(Row(name, result, round(time.monotonic() - start, 1), found))
            print(rows[-1].line(), flush=True)
    except KeyboardInterrupt:
        rows.append(Row(list(checks)[len(rows)], "FAIL", 0, "interrupted"))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check-results.tar.gz"))
    parser.add_argument("--python", default=sys.executable, help="the one that has the frameworks")
    parser.add_argument("--only", metavar="REGEX", default=".*", help="checks with such a name")
    parser.add_argument("--minutes", type=float, default=7.5, help="the time for all; default 7.5")
    parser.add_argument(
        "--every-policy", action="store_true", help="replay each job under six allocators too"
    )
    options = parser.parse_args()
    python = shutil.which(options.python)
    if python is None:
        parser.error(f"cannot run {options.python}")
    try:
        wanted = re.compile(options.only)
        # Opened first, so that nobody waits eight minutes for results that cannot be kept.
        output = options.output.open("wb")
    except (re.error, OSError) as error:
        parser.error(str(error))
    checks = {n: body for n, body in all_checks().items() if n == "device" or wanted.fullmatch(n)}
    machine = Machine(FOLDER, str(Path(python).absolute()), options.every_policy)

    heading = f"{'check':<28}{'result':<7}{'seconds':>7}  found"
    print(heading, flush=True)
    with output, tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch) / "gpu-check-results"
        rows = run_checks(checks, machine, options.minutes * 60, results)
        counts = Counter(row.result for row in rows)
        summary = (
            f"{counts['pass']} passed, {counts['FAIL']} failed and {counts['skip']} were skipped, "
            f"on {machine.name}"
        )
        table = [heading, *(row.line() for row in rows), "", summary, ""]
        (results / "results.txt").write_text("\n".join(table))
        as_json = {"device": machine.name, "checks": [asdict(row) for row in rows]}
        (results / "results.json").write_text(json.dumps(as_json, indent=2))
        with tarfile.open(fileobj=output, mode="w:gz") as archive:
            archive.add(results, results.name)
    print(f"\n{summary}. Results, logs and traces: {options.output}")
    return 1 if counts["FAIL"] else 0


if __name__ == "__main__":
    sys.exit(main())

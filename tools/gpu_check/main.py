"""Checks gpurewind on this machine's GPUs, and leaves one archive of results, logs and traces."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import retries
from harness import Check, Machine
from results import FAIL, HEADING, OUT_OF_TIME, SKIP, Archive, Row, summary
from schedule import Planned, all_checks

FOLDER = Path(__file__).resolve().parents[1]
FEWEST_SECONDS = 15
# Of the whole run's time, until every check has had its turn.
RETRY_SHARE = 1 / 5
EXIT_OUT_OF_TIME = 4
# Reads what the jobs will import, and starts no CUDA.
WARM_UP = [
    "import torch, torch._dynamo, torch._inductor.compile_fx",
    "from transformers import LlamaForCausalLM, Trainer",
    "import jax, cupy",
]


def say(*lines: str) -> None:
    # A closed terminal must not cost the results.
    with contextlib.suppress(OSError):
        print(*lines, sep="\n", flush=True)


class Run:
    def __init__(
        self, checks: list[Planned], machine: Machine, seconds: float, output: Path, scratch: Path
    ) -> None:
        self.checks = checks
        self.machine = machine
        self.seconds = seconds
        self.end = time.monotonic() + seconds
        self.retry_seconds = seconds * RETRY_SHARE
        self.scratch = scratch
        self.rows = {check.name: Row(check.name) for check in checks}
        self.layer_flags = (FOLDER / "check/layer_flags.txt").read_text().split()
        (scratch / "logs").mkdir()
        self.archive = Archive(output, list(self.rows.values()), scratch / "logs")

    def save(self) -> None:
        self.archive.save(self.machine.name)

    def save_if_possible(self) -> None:
        try:
            self.save()
        except OSError as error:
            say(f"Cannot save {self.archive.path}: {error.strerror}")

    def reason_to_stop(self) -> str | None:
        if self.machine.interrupted.is_set():
            return "interrupted"
        return OUT_OF_TIME if self.end - time.monotonic() < FEWEST_SECONDS else None

    def attempt(self, planned: Planned, row: Row, only_parts: set[str] | None = None) -> None:
        start = time.monotonic()
        deadline = min(self.end, start + max(self.seconds * planned.share, 2 * FEWEST_SECONDS))
        log = self.archive.logs / f"{planned.name}.txt"
        # This stands if the run is killed now.
        row.result, row.found = FAIL, "the run was killed during this check"
        self.save_if_possible()
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            folder = Path(scratch)
            check = Check(
                self.machine, row, folder, log, deadline, self.save_if_possible, only_parts
            )
            check.perform(planned.body)
            row.seconds = round(time.monotonic() - start, 1)
            if row is self.rows[planned.name]:
                self.archive.keep(row, folder, planned.name)
        if row.result == FAIL and time.monotonic() > self.end and self.only_time_failed(row):
            row.result, row.found = SKIP, OUT_OF_TIME

    @staticmethod
    def only_time_failed(row: Row) -> bool:
        failures = [part.found for part in row.parts if part.result == FAIL] or [row.found]
        return all(found.endswith("did not end in time") for found in failures)

    def retry(self, planned: Planned, is_thorough: bool) -> None:
        row = self.rows[planned.name]
        while not self.reason_to_stop() and (is_thorough or self.retry_seconds > 0):
            flags = retries.next_flags(row, self.layer_flags, is_thorough)
            if flags is None:
                break
            failed = retries.failed_parts(row)
            retry = Row(planned.name, record_flags=flags)
            self.attempt(planned, retry, failed if failed and "the rest" not in failed else None)
            if not self.machine.interrupted.is_set():
                retries.note_retry(row, retry)
            self.retry_seconds -= retry.seconds

    def take_turn(self, planned: Planned) -> None:
        row = self.rows[planned.name]
        reason = self.reason_to_stop() or (self.machine.gpus == 0 and "no GPU")
        if reason and planned is not self.checks[0]:
            row.found = reason
        else:
            row.record_flags = retries.flags_to_go_on_with(list(self.rows.values()))
            self.attempt(planned, row)
            if not row.has_recorded:
                row.record_flags = []
            self.retry(planned, is_thorough=False)
            self.save_if_possible()
        say(*row.lines())

    def perform(self) -> None:
        for shares_gpu, checks in itertools.groupby(self.checks, lambda check: check.shares_gpu):
            with ThreadPoolExecutor(max(self.machine.cores // 3, 1) if shares_gpu else 1) as pool:
                list(pool.map(self.take_turn, checks))
        for planned in self.checks:
            self.retry(planned, is_thorough=True)
        self.save()


@contextlib.contextmanager
def warming_up(machine: Machine) -> Iterator[None]:
    """On a fresh machine, a first import can take longer than its check."""
    # With few cores this would only disturb the probes.
    imports = WARM_UP if machine.cores > len(WARM_UP) + 2 else []
    quiet = subprocess.DEVNULL
    processes = [
        subprocess.Popen(
            [machine.python, "-c", code], env=machine.environment(), stdout=quiet, stderr=quiet
        )
        for code in imports
    ]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check-results.tar.gz"))
    parser.add_argument("--python", default=sys.executable, help="the one that has the frameworks")
    parser.add_argument("--only", metavar="REGEX", default=".*", help="checks with such a name")
    parser.add_argument("--list", action="store_true", help="name the checks, in their order")
    parser.add_argument("--minutes", type=float, default=7.5, help="the time for all; default 7.5")
    parser.add_argument("--brief", action="store_true", help="small jobs, to rehearse a run")
    parser.add_argument(
        "--every-policy", action="store_true", help="replay each job under six allocators too"
    )
    options = parser.parse_args()
    python = shutil.which(options.python)
    if python is None:
        parser.error(f"cannot run {options.python}")
    try:
        wanted = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    device, *others = all_checks(FOLDER)
    checks = [device, *(check for check in others if wanted.fullmatch(check.name))]
    if len(checks) == 1 and not wanted.fullmatch(device.name):
        parser.error(f"no check is named {options.only}; see --list")
    if options.list:
        say(*(check.name for check in checks))
        return 0
    output = options.output.resolve()
    if output.exists() and not output.is_file():
        parser.error(f"{options.output} is not a file")

    with tempfile.TemporaryDirectory() as scratch:
        python = str(Path(python).absolute())
        machine = Machine(FOLDER, Path(scratch), python, options.every_policy, options.brief)
        for how in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(how) != signal.SIG_IGN:
                signal.signal(how, lambda *_: machine.interrupted.set())
        run = Run(checks, machine, options.minutes * 60, output, Path(scratch))
        try:
            # First, so that nobody waits eight minutes for results that cannot be kept.
            run.save()
            say(HEADING)
            with warming_up(machine):
                run.perform()
        except OSError as error:
            parser.error(f"cannot save {options.output}: {error.strerror}")
    rows = list(run.rows.values())
    *details, totals = summary(rows, machine.name)
    say("", *details, f"{totals}. Results, logs and traces: {options.output}")
    if machine.interrupted.is_set() or any(row.result == FAIL for row in rows):
        return 1
    return EXIT_OUT_OF_TIME if any(row.found == OUT_OF_TIME for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())

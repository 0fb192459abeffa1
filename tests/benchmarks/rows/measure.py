"""What every row needs: running things in turns, and saying how they compare."""

import json
import os
import random
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
HERE = ROOT / "tests/benchmarks"
PROGRAMS = ROOT / "build/tests"
GPUREWIND = ROOT / "build/bin/gpurewind"
STANDIN = [ROOT / "build/bin/gpurewind-standin", "--"]
DATA = Path(os.environ.get("GPUREWIND_TEST_DATA", ROOT.parent / "shared/data"))


class BenchmarkError(Exception):
    """A row could not be measured, or its two sides did not do the same work."""


@dataclass
class Line:
    """One line of the table. The target bounds the ratio, or with no peer, the value."""

    work: str
    value: float
    unit: str
    peer: str | None = None
    peer_value: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    on_standin: bool = False
    paired_ratio: float | None = None

    @property
    def ratio(self) -> float | None:
        if self.paired_ratio is not None:
            return self.paired_ratio
        return self.value / self.peer_value if self.peer_value else None

    @property
    def met(self) -> bool | None:
        figure = self.value if self.ratio is None else self.ratio
        if self.at_most is not None:
            return figure <= self.at_most
        return None if self.at_least is None else figure >= self.at_least


def scaled(count: int) -> int:
    """A size or a number of rounds, under --scale."""
    return max(1, round(count * float(os.environ["GPUREWIND_BENCH_SCALE"])))


def peer_folder(name: str) -> Path:
    return Path(os.environ[f"GPUREWIND_{name}_FOLDER"])


def transformer(*arguments: object) -> list[object]:
    return [peer_folder("PYTORCH") / "bin/python", HERE / "jobs/transformer.py", *arguments]


def record(trace: Path, *flags: str) -> list[object]:
    return [GPUREWIND, "record", "--force", *flags, "-o", trace, "--"]


def run(*words: object, **options: Any) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise BenchmarkError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def run_json(*words: object, **options: Any) -> Any:
    return json.loads(run(*words, **options))


def measure(scratch: Path, *command: object) -> dict[str, float]:
    """A whole process's wall "time" and "cpu" time in nanoseconds, and peak "memory" in bytes."""
    run(PROGRAMS / "measure_command", scratch / "usage.json", *command)
    usage: dict[str, float] = json.loads((scratch / "usage.json").read_text())
    return usage


def in_turns(rounds: int, *contenders: Callable[[], Any]) -> list[list[Any]]:
    """Each contender's results. All run once a round, in an order that changes."""
    results: list[list[Any]] = [[] for _ in contenders]
    generator = random.Random(0)
    for _ in range(scaled(rounds)):
        for index in generator.sample(range(len(contenders)), len(contenders)):
            results[index].append(contenders[index]())
    return results


def medians(samples: list[dict[str, float]]) -> dict[str, float]:
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


def median_ratio(ours: list[float], theirs: list[float]) -> float:
    """Round by round, since a shared machine's speed drifts by more than some ratios' margins."""
    return statistics.median(mine / other for mine, other in zip(ours, theirs, strict=True))


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def compile_peer(source: str, *flags: object) -> Path:
    """Builds a file of peers/ into a library, unless one is there from the same inputs."""
    library = PROGRAMS / f"peer_{Path(source).stem}.so"
    compiler = "x86_64-conda-linux-gnu-" + ("gcc" if source.endswith(".c") else "g++")
    command = [compiler, "-O2", "-shared", "-fPIC", f"-I{ROOT}", HERE / "peers" / source, *flags]
    sources = [*sorted((HERE / "peers").glob("*.*")), HERE / "request_loop.h"]
    inputs = str(command) + "".join(path.read_text() for path in sources)
    stamp = library.with_suffix(".inputs")
    if not library.exists() or not stamp.exists() or stamp.read_text() != inputs:
        run(*command, "-o", library)
        stamp.write_text(inputs)
    return library

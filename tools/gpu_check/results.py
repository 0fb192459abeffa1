"""The table of results, and the archive that holds it with the logs and traces."""

from __future__ import annotations

import gzip
import io
import json
import os
import tarfile
import tempfile
import threading
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

PASS, FAIL, SKIP = "pass", "FAIL", "skip"
OUT_OF_TIME = "out of time"
TOP = "gpu-check-results"
HEADING = f"{'check':<28}{'result':<7}{'seconds':>7}  found"
LARGEST_ARCHIVE = 15 << 20
# So that one large trace does not cost all the others their place.
LARGEST_FILE = LARGEST_ARCHIVE // 4
BEST_COMPRESSION = 16


@dataclass
class Part:
    part: str
    result: str
    found: str


@dataclass
class Row:
    check: str
    result: str = SKIP
    seconds: float = 0
    found: str = "not reached"
    parts: list[Part] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    record_flags: list[str] = field(default_factory=list)
    has_recorded: bool = False
    job_was_harmed: bool = False
    retries: list[Row] = field(default_factory=list)
    works_with: list[str] | None = None

    def conclude(self, whole: Part) -> None:
        """`whole` is how the check ended, whatever its parts found."""
        if self.parts and (whole.found or whole.result != PASS):
            self.parts.append(Part("the rest", whole.result, whole.found))
        parts = self.parts or [whole]
        self.result = next(r for r in (FAIL, PASS, SKIP) if any(p.result == r for p in parts))
        self.found = "; ".join(part.found for part in parts if part.result == self.result)

    def lines(self) -> list[str]:
        found = "" if self.parts and self.result != FAIL or len(self.parts) > 1 else self.found
        lines = [f"{self.check:<28}{self.result:<7}{self.seconds:7.1f}  {found}".rstrip()]
        lines += [f"  {part.part:<26}{part.result:<16}{part.found}" for part in self.parts]
        if self.record_flags:
            lines.append(f"  recorded with {' '.join(self.record_flags)}")
        return lines + self.retry_lines()

    def retry_lines(self) -> list[str]:
        lines = []
        if self.works_with:
            lines.append(f"  {self.check} works with {' '.join(self.works_with)}")
        failing = [" ".join(retry.record_flags) for retry in self.retries if retry.result == FAIL]
        if failing:
            lines.append(f"  {self.check} still fails with {', '.join(failing)}")
        return lines


def summary(rows: list[Row], device: str) -> list[str]:
    skipped: dict[str, list[str]] = {}
    for row in rows:
        if row.result == SKIP and not row.parts:
            skipped.setdefault(row.found, []).append(row.check)
        for part in row.parts:
            if part.result == SKIP:
                skipped.setdefault(part.found, []).append(f"{row.check}/{part.part}")
    lines = [f"Skipped ({reason}): {' '.join(names)}" for reason, names in skipped.items()]
    if OUT_OF_TIME in skipped:
        lines.append(f"Run those with --only '{'|'.join(skipped[OUT_OF_TIME])}'")
    failed = [row for row in rows if row.result == FAIL]
    if failed:
        lines.append(f"Failed: {' '.join(row.check for row in failed)}")
    lines += [line for row in failed for line in row.retry_lines()]
    counts = Counter(row.result for row in rows)
    totals = f"{counts[PASS]} passed, {counts[FAIL]} failed and {counts[SKIP]} were skipped"
    return [*lines, f"{totals}, on {device}"]


def fragment(name: str, content: Path | str) -> bytes:
    """Tar entries as one gzip member. Such members, laid end to end, make an archive."""
    entries = io.BytesIO()
    with tarfile.open(fileobj=entries, mode="w") as archive:
        if isinstance(content, Path):
            archive.add(content, f"{TOP}/{name}")
        else:
            entry = tarfile.TarInfo(f"{TOP}/{name}")
            entry.size = len(content.encode())
            archive.addfile(entry, io.BytesIO(content.encode()))
        return gzip.compress(entries.getvalue(), compresslevel=6)


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


@dataclass
class Kept:
    row: Row
    name: str
    compressed: bytes | None  # None if it is too large


class Archive:
    """Whole on disk at every moment. Each file is compressed once, so saving is quick."""

    def __init__(self, path: Path, rows: list[Row], logs: Path) -> None:
        self.path = path
        self.rows = rows
        self.logs = logs
        self.compressed_logs: dict[Path, tuple[int, bytes]] = {}  # by the log's length
        self.kept: list[Kept] = []
        self.lock = threading.Lock()

    def keep(self, row: Row, folder: Path, under: str) -> None:
        for path in sorted(folder.iterdir()):
            name = f"traces/{under}/{path.name}"
            may_fit = size_of(path) <= BEST_COMPRESSION * LARGEST_FILE
            compressed = fragment(name, path) if may_fit else None
            fits = compressed is not None and len(compressed) <= LARGEST_FILE
            self.kept.append(Kept(row, name, compressed if fits else None))

    def log_fragments(self) -> list[tuple[str, bytes | None]]:
        fragments: list[tuple[str, bytes | None]] = []
        for log in sorted(self.logs.iterdir()):
            name, length = f"logs/{log.name}", log.stat().st_size
            if self.compressed_logs.get(log, (None,))[0] != length:
                self.compressed_logs[log] = length, fragment(name, log.read_text(errors="replace"))
            fragments.append((name, self.compressed_logs[log][1]))
        return fragments

    def save(self, device: str) -> None:
        with self.lock:
            failures_first = sorted(self.kept, key=lambda kept: kept.row.result != FAIL)
            files = self.log_fragments() + [(k.name, k.compressed) for k in failures_first]
            room, chosen, dropped = LARGEST_ARCHIVE, [], []
            for name, compressed in files:
                if compressed is None or len(compressed) > room:
                    dropped.append(name)
                else:
                    chosen.append(compressed)
                    room -= len(compressed)

            table = [HEADING, *(line for row in self.rows for line in row.lines()), ""]
            table += [f"Left out, for its size: {name}" for name in dropped]
            table += [*summary(self.rows, device), ""]
            checks = [asdict(row) for row in self.rows]
            as_json = json.dumps({"device": device, "checks": checks, "dropped": dropped}, indent=2)
            results = [fragment("results.txt", "\n".join(table)), fragment("results.json", as_json)]
            self.replace([*results, *chosen, gzip.compress(bytes(2 * tarfile.BLOCKSIZE))])

    def replace(self, fragments: list[bytes]) -> None:
        descriptor, beside = tempfile.mkstemp(dir=self.path.parent, prefix=f".{self.path.name}.")
        try:
            with open(descriptor, "wb") as file:
                file.writelines(fragments)
            os.replace(beside, self.path)
        finally:
            Path(beside).unlink(missing_ok=True)

"""Runs one check's commands within the time that is left, and keeps their output."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Word = Any  # anything whose str() is a word of a command
SECONDS_TO_STOP = 5
TOOLKIT_FOLDERS = ["/usr/local/cuda/extras/CUPTI/lib64", "/usr/local/cuda/lib64"]
FIND_MODULE = """import importlib.util, sys
print(list(importlib.util.find_spec(sys.argv[1]).submodule_search_locations)[0])"""


class Skipped(Exception):
    """The machine lacks something that the check needs."""


class Failed(Exception):
    pass


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no output"])[-1][:200]


@dataclass
class Machine:
    folder: Path  # the one that `./dev gpu-check` packed
    python: str
    every_policy: bool
    gpus: int = 0
    name: str = "no GPU"
    modules: dict[str, str | None] = field(default_factory=dict)  # their folders, once looked for


@dataclass
class Check:
    """What one check may use. Traces that it leaves in `scratch` go into the archive."""

    machine: Machine
    scratch: Path
    log: Path
    deadline: float

    @property
    def gpurewind(self) -> Path:
        return self.machine.folder / "bin/gpurewind"

    def program(self, name: str) -> Path:
        return self.machine.folder / "check/bin" / name

    def wheel_libraries(self, package: str) -> list[Path]:
        """Where pip has put one of NVIDIA's libraries, if it has."""
        try:
            return [self.module_folder(f"nvidia.{package}") / "lib"]
        except Skipped:
            return []

    def native_environment(self, *more: Path) -> dict[str, str]:
        """For the packed programs. Frameworks bring their own CUDA libraries."""
        packed = self.machine.folder / "check/nvidia"
        # A driver may refuse a CUPTI newer than itself, so the machine's own comes first.
        own = [*self.wheel_libraries("cu13"), *TOOLKIT_FOLDERS]
        folders = [
            os.environ.get("LD_LIBRARY_PATH"),
            packed / "cudart",
            *more,
            *own,
            packed / "cupti",
        ]
        return {"LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}

    def note(self, text: str) -> None:
        with self.log.open("a") as log:
            print(text, file=log)

    @contextlib.contextmanager
    def start(
        self, command: list[Word], env: dict[str, str] | None = None, **streams: Any
    ) -> Iterator[subprocess.Popen[bytes]]:
        words = [str(word) for word in command]
        self.note(f"$ {shlex.join(words)}")
        settings = {
            "NCCL_SOCKET_IFNAME": "lo",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        process = subprocess.Popen(
            words,
            cwd=self.scratch,
            env={**os.environ, **settings, **(env or {})},
            start_new_session=True,
            **streams,
        )
        try:
            yield process
        finally:
            # torchrun's workers have sessions of their own, which only it can end.
            for how in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, how)
                    process.wait(SECONDS_TO_STOP)

    def hears_from(self, process: subprocess.Popen[bytes]) -> bool:
        """Waits for a line on its standard output, which must be a pipe."""
        assert process.stdout is not None
        patience = max(self.deadline - time.monotonic(), 0)
        return bool(
            select.select([process.stdout], [], [], patience)[0] and process.stdout.readline()
        )

    def run(
        self, *command: Word, env: dict[str, str] | None = None, may_fail: bool = False
    ) -> subprocess.CompletedProcess[str]:
        # Files, since a pipe would stay open for as long as any stray descendant lives.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            code = None
            with self.start(list(command), env, **streams) as process:  # noqa: SIM117
                with contextlib.suppress(subprocess.TimeoutExpired):
                    code = process.wait(max(self.deadline - time.monotonic(), 0))
            texts = []
            for stream in (out, err):
                stream.seek(0)
                texts.append(stream.read().decode(errors="replace"))
                self.note(texts[-1][-200_000:])
        if code is None:
            raise Failed(f"{Path(str(command[0])).name} did not end in time")
        self.note(f"exit code {code}\n")
        require(code == 0 or may_fail, f"exit code {code}: {last_line(texts[1])}")
        return subprocess.CompletedProcess(command, code, *texts)

    def ask(self, *arguments: Word) -> Any:
        """A gpurewind command's answer."""
        return json.loads(self.run(self.gpurewind, *arguments, "--json").stdout)

    def record(
        self, name: str, *job: Word, flags: tuple[Word, ...] = (), env: dict[str, str] | None = None
    ) -> tuple[Path, subprocess.CompletedProcess[str]]:
        trace = self.scratch / f"{name}.rewind"
        command = [self.gpurewind, "record", "-o", trace, *flags, "--", *job]
        return trace, self.run(*command, env=env, may_fail=True)

    def module_folder(self, module: str) -> Path:
        """Of a Python package that the check needs."""
        known = self.machine.modules
        if module not in known:
            found = self.run(self.machine.python, "-c", FIND_MODULE, module, may_fail=True)
            known[module] = found.stdout.strip() if found.returncode == 0 else None
        folder = known[module]
        if folder is None:
            raise Skipped(f"{self.machine.python} has no {module}")
        return Path(folder)

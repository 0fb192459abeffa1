"""Runs one check's commands within the time that it has, and keeps their output."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from results import FAIL, PASS, SKIP, Part, Row

Word = Any  # anything whose str() is a word of a command
Ended = subprocess.CompletedProcess[str]
MIB = 1 << 20
CANNOT_RUN_HERE = 77  # a job's exit code
SECONDS_TO_STOP = 3
PR_SET_PDEATHSIG = 1
TOOLKIT_FOLDERS = ["/usr/local/cuda/extras/CUPTI/lib64", "/usr/local/cuda/lib64"]
FIND_MODULE = """import importlib.util, sys
print(list(importlib.util.find_spec(sys.argv[1]).submodule_search_locations)[0])"""
HAS_BYTE_CODE = """import importlib.util, os
exit(not os.path.exists(importlib.util.find_spec("torch").cached))"""
JOB_SETTINGS = {
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "JAX_PLATFORMS": "cuda",
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
}
CACHE_VARIABLES = ["CUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]
prctl = ctypes.CDLL(None).prctl


class Skipped(Exception):
    """The machine lacks something that the check needs."""


class Failed(Exception):
    pass


class JobHarmed(Failed):
    """A recorded job hung, or a healthy one died."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no output"])[-1][:200]


def raise_if_it_cannot_run(ended: Ended) -> None:
    if ended.returncode == CANNOT_RUN_HERE:
        raise Skipped(last_line(ended.stdout))


@dataclass
class Machine:
    folder: Path  # the one that `./dev gpu-check` packed
    caches: Path
    python: str
    every_policy: bool
    brief: bool
    gpus: int = 0
    name: str = "no GPU"
    cores: int = len(os.sched_getaffinity(0))
    modules: dict[str, str | None] = field(default_factory=dict)  # their folders, once looked for
    interrupted: threading.Event = field(default_factory=threading.Event)

    @functools.cached_property
    def byte_code_setting(self) -> dict[str, str]:
        """Without byte code, as uv installs it, each job would compile PyTorch's sources again."""
        asked = subprocess.run([self.python, "-B", "-c", HAS_BYTE_CODE], capture_output=True)
        if asked.returncode == 0:
            return {"PYTHONDONTWRITEBYTECODE": "1"}
        return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(self.caches / "python")}

    def environment(self) -> dict[str, str]:
        caches = {name: str(self.caches / name) for name in CACHE_VARIABLES}
        samples = [str(self.folder / "check/jobs/pytorch"), os.environ.get("PYTHONPATH")]
        path = {"PYTHONPATH": ":".join(filter(None, samples))}
        return {**os.environ, **JOB_SETTINGS, **self.byte_code_setting, **caches, **path}


class Command:
    """A running command. It has a session of its own, so that all of it can be ended."""

    def __init__(
        self, check: Check, words: Sequence[Word], env: dict[str, str] | None, is_recorded: bool
    ) -> None:
        self.check = check
        self.words = [str(word) for word in words]
        self.is_recorded = is_recorded
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        self.title = f"$ {shlex.join([*settings, *self.words])}"
        # Files, since a pipe would stay open for as long as any stray descendant lives.
        self.outputs = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            self.words,
            cwd=check.scratch,
            env={**check.machine.environment(), **(env or {})},
            stdin=subprocess.PIPE,
            stdout=self.outputs[0],
            stderr=self.outputs[1],
            start_new_session=True,
            # So that a killed run leaves no job on the GPU.
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        self.ended: Ended | None = None

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self.check.machine.interrupted.wait(0.01):
                self.stop()
                raise Failed("interrupted")
            if time.monotonic() > self.check.deadline:
                self.stop()
                error = JobHarmed if self.is_recorded else Failed
                raise error(f"{' '.join(Path(w).name for w in self.words[:2])} did not end in time")

    def await_output(self) -> None:
        """Returns when it has printed something, or has ended."""
        output = self.outputs[0].fileno()
        self.wait_until(lambda: os.fstat(output).st_size or self.process.poll() is not None)

    def finish(self, may_fail: bool = False) -> Ended:
        """Closes its standard input, and waits for its end."""
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.check.note(self.title)
        self.title = ""
        self.wait_until(lambda: self.process.poll() is not None)
        ended = self.stop()
        raise_if_it_cannot_run(ended)
        if ended.returncode != 0 and not may_fail:
            error = JobHarmed if self.is_recorded else Failed
            raise error(f"exit code {ended.returncode}: {last_line(ended.stderr)}")
        return ended

    def stop(self) -> Ended:
        if self.ended is None:
            # torchrun's workers have sessions of their own, which only it can end.
            for how in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self.process.pid, how)
                    self.process.wait(SECONDS_TO_STOP)
            texts = []
            for output in self.outputs:
                with output:
                    output.seek(0)
                    texts.append(output.read().decode(errors="replace"))
            self.ended = subprocess.CompletedProcess(self.words, self.process.returncode, *texts)
            shown = [self.title, *(text[-200_000:].rstrip() for text in texts)]
            self.check.note(
                "\n".join([*filter(None, shown), f"exit code {self.ended.returncode}\n"])
            )
        return self.ended


@dataclass
class Check:
    """What one try of a check may use. Files that it leaves in `scratch` go into the archive."""

    machine: Machine
    row: Row
    scratch: Path
    log: Path
    deadline: float
    save: Callable[[], None]
    only_parts: set[str] | None = None
    commands: list[Command] = field(default_factory=list)

    def perform(self, body: Callable[[Check], str | None]) -> None:
        """Fills in the row. A body returns what it found, or leaves that to its parts."""
        try:
            whole = self.outcome("", lambda: body(self) or "")
        finally:
            for command in self.commands:
                command.stop()
        self.row.conclude(whole)

    def outcome(self, name: str, body: Callable[[], str]) -> Part:
        try:
            return Part(name, PASS, body())
        except Skipped as reason:
            return Part(name, SKIP, str(reason))
        except Failed as reason:
            self.row.job_was_harmed |= isinstance(reason, JobHarmed)
            return Part(name, FAIL, str(reason))
        except Exception as error:
            self.note(traceback.format_exc())
            return Part(name, FAIL, f"{type(error).__name__}: {error}")

    def part(self, name: str, body: Callable[..., str], *arguments: Any) -> None:
        """Something that passes or fails by itself, and does not end the check."""
        if self.only_parts is None or name in self.only_parts:
            self.row.parts.append(self.outcome(name, lambda: body(*arguments)))
            self.save()

    def size(self, full: int, brief: int) -> int:
        return brief if self.machine.brief else full

    def note(self, text: str) -> None:
        with self.log.open("a") as log:
            print(text, file=log)

    @property
    def gpurewind(self) -> Path:
        return self.machine.folder / "bin/gpurewind"

    def program(self, name: str) -> Path:
        return self.machine.folder / "check/bin" / name

    def script(self, name: str) -> Path:
        return self.machine.folder / "check/jobs" / name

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
        given = os.environ.get("LD_LIBRARY_PATH")
        folders = [given, packed / "cudart", *more, *own, packed / "cupti"]
        return {"LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}

    def start(
        self, *words: Word, env: dict[str, str] | None = None, is_recorded: bool = False
    ) -> Command:
        require(not self.machine.interrupted.is_set(), "interrupted")
        if time.monotonic() > self.deadline:
            raise Skipped("the check's time was used up")
        self.commands.append(Command(self, words, env, is_recorded))
        return self.commands[-1]

    def run(self, *words: Word, env: dict[str, str] | None = None, may_fail: bool = False) -> Ended:
        return self.start(*words, env=env).finish(may_fail)

    def ask(self, *arguments: Word) -> Any:
        """A gpurewind command's answer."""
        return json.loads(self.run(self.gpurewind, *arguments, "--json").stdout)

    def trace(self, name: str) -> Path:
        return self.scratch / f"{name}.rewind"

    def start_recorded(
        self, name: str, *job: Word, flags: Sequence[Word] = (), env: dict[str, str] | None = None
    ) -> Command:
        # A check that compares uses of CUPTI is its own trial of that layer.
        if "--device-times" not in flags:
            self.row.has_recorded = True
            flags = [*flags, *self.row.record_flags]
        record = [self.gpurewind, "record", "-o", self.trace(name), *flags, "--"]
        return self.start(*record, *job, env=env, is_recorded=True)

    def record(
        self,
        name: str,
        *job: Word,
        flags: Sequence[Word] = (),
        env: dict[str, str] | None = None,
        may_fail: bool = False,
    ) -> tuple[Path, Ended]:
        command = self.start_recorded(name, *job, flags=flags, env=env)
        return self.trace(name), command.finish(may_fail)


@dataclass
class TorchJob:
    words: Sequence[Word]  # a script under check/jobs/, and its arguments
    flags: Sequence[Word] | None = ()  # of `record`; None to run unrecorded
    env: dict[str, str] | None = None


class TorchJobs:
    """Jobs that import PyTorch side by side, and then have the GPU one at a time."""

    def __init__(self, check: Check, jobs: dict[str, TorchJob]) -> None:
        check.module_folder("torch")
        self.check = check
        self.unstarted = dict(jobs)
        self.waiting: dict[str, Command] = {}

    def start(self, name: str) -> Command:
        check, job = self.check, self.unstarted.pop(name)
        script, *arguments = job.words
        gate = check.script("frameworks/when_told.py")
        words = [check.machine.python, gate, check.script(script), *arguments]
        if job.flags is None:
            return check.start(*words, env=job.env)
        flags = [*job.flags, "--stall-after", 3600]
        return check.start_recorded(name, *words, flags=flags, env=job.env)

    def run(self, name: str, may_fail: bool = False) -> Ended:
        if name not in self.waiting:
            batch = list(dict.fromkeys([name, *self.unstarted]))
            for each in batch[: max(self.check.machine.cores * 3 // 4, 2)]:
                self.waiting[each] = self.start(each)
            # No job is timed while another still imports.
            for command in self.waiting.values():
                command.await_output()
        return self.waiting.pop(name).finish(may_fail)


def answers(ended: Ended) -> Iterator[tuple[str, int]]:
    """The lines "NAME NUMBER" that a probe or a job printed."""
    for line in ended.stdout.splitlines():
        name, _, value = line.partition(" ")
        if value.lstrip("-").isdigit():
            yield name, int(value)

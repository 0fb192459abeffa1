"""Fixtures for running PyTorch jobs on the stand-in."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import loopback
import pytest

ROOT = Path(__file__).resolve().parents[2]
HAS_OWN_NETWORK = loopback.enter()


def need_own_network() -> None:
    if not HAS_OWN_NETWORK:
        pytest.skip(loopback.REFUSED)


class Standin:
    """Runs commands on the stand-in, and reads its own counts of what they did."""

    def __init__(self, build: Path, stats: Path) -> None:
        self.launcher = build / "bin/gpurewind-standin"
        self.stats = stats

    def run(
        self,
        *command: object,
        gpus: int = 1,
        memory: str = "80GiB",
        options: Sequence[object] = (),
        env: dict[str, str] | None = None,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        launcher = [self.launcher, "--gpus", gpus, "--memory", memory, "--stats", self.stats]
        words = [str(word) for word in (*launcher, *options, "--", *command)]
        if re.search(r"torchrun|torch\.distributed\.run", " ".join(words)):
            need_own_network()
        with subprocess.Popen(
            words,
            env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                out, err = process.communicate(timeout=600)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if check:
            assert process.returncode == 0, out + err
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    @staticmethod
    def sample(name: str | Path, *arguments: object, ranks: int | None = None) -> list[object]:
        """The command for a file in samples/pytorch/, under torchrun if `ranks` is given."""
        torchrun = [
            *("-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"),
            *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
        ]
        script = ROOT / "samples/pytorch" / name
        return [sys.executable, *(torchrun if ranks else []), script, *arguments]

    def counts(self) -> dict[int, Counter[str]]:
        """For each process id, its counts summed over its devices."""
        totals = {}
        for file in self.stats.glob("*.json"):
            process = json.loads(file.read_text())
            totals[process["pid"]] = total = Counter()
            for device in process["devices"]:
                total.update({name: count for name, count in device.items() if name != "device"})
        return totals


@pytest.fixture(scope="session")
def build() -> Path:
    return Path(os.environ.get("GPUREWIND_BUILD", ROOT / "build"))


@pytest.fixture
def standin(build: Path, tmp_path: Path) -> Standin:
    return Standin(build, tmp_path / "standin-stats")


@pytest.fixture(params=["auto", "off"])
def device_times(request: pytest.FixtureRequest) -> str:
    """No verdict may depend on CUPTI."""
    return f"--device-times={request.param}"


class Night:
    """Records a job as job.py, and gives the report's verdict on it."""

    def __init__(self, build, standin, folder, device_times):
        self.device_times = device_times
        self.program = build / "bin/gpurewind"
        self.standin = standin
        self.folder = folder
        self.script = folder / "job.py"

    def sample(self, name, *arguments, **options):
        shutil.copy(ROOT / "samples" / name, self.script)
        return self.run(*arguments, **options)

    def source(self, text, *arguments, **options):
        self.script.write_text(textwrap.dedent(text))
        return self.run(*arguments, **options)

    def run(self, *arguments, flags=(), around=(), ranks=None, memory="80GiB"):
        trace = self.folder / "run.rewind"
        self.result = self.standin.run(
            *(*around, self.program, "record", self.device_times, "--force", "-o", trace),
            *(*flags, "--"),
            *self.standin.sample(self.script, *arguments, ranks=ranks),
            gpus=ranks or 1,
            memory=memory,
            env={"PYTHONPATH": str(ROOT / "samples/pytorch")},
            check=False,
        )
        self.report = json.loads(subprocess.check_output([self.program, "report", "--json", trace]))
        verdict = self.report["verdict"]
        self.said = "\n".join([verdict["summary"], *(claim["text"] for claim in verdict["claims"])])
        print(self.result.stderr[-8000:])
        return verdict

    def site(self, code):
        """As a report names the line of the script that holds this code."""
        lines = self.script.read_text().splitlines()
        return f"job.py:{1 + next(at for at, line in enumerate(lines) if code in line)} in "


@pytest.fixture
def night(build, standin, tmp_path_factory, device_times):
    # pytest's own tmp_path is named after the test.
    return Night(build, standin, tmp_path_factory.mktemp("run"), device_times)

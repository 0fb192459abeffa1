"""Fixtures for running PyTorch jobs on the stand-in."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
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

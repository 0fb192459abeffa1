"""What the recorder's layers do to real frameworks, and what is left when they are off."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Recorder:
    def __init__(self, build: Path, standin: Any, folder: Path) -> None:
        self.build = build
        self.standin = standin
        self.trace = folder / "run.rewind"

    def run(self, command: list[object], *flags: str, **options: Any) -> dict[str, Any]:
        """The report."""
        program = self.build / "bin/gpurewind"
        self.standin.run(program, "record", "-o", self.trace, *flags, "--", *command, **options)
        report: dict[str, Any] = json.loads(
            subprocess.check_output([program, "report", self.trace, "--json"])
        )
        return report

    def job(self) -> dict[str, Any]:
        trace = json.loads(subprocess.check_output([self.build / "tests/dump_trace", self.trace]))
        return next(process for process in trace["processes"] if process["is_job"])


@pytest.fixture
def recorder(build: Path, standin: Any, tmp_path: Path) -> Recorder:
    return Recorder(build, standin, tmp_path)


@pytest.mark.parametrize("flag", ["--no-allocator-events", "--safe"])
def test_pytorchs_allocators_can_be_left_alone(recorder: Recorder, flag: str) -> None:
    source = "import torch; torch.ones(8).pin_memory().cuda().add_(1); torch.cuda.synchronize()"
    report = recorder.run([sys.executable, "-c", source], flag)
    assert {event["layer"] for event in recorder.job()["memory"]} == {"Direct", "Pinned"}
    assert any("only PyTorch's segments" in line for line in report["not_covered"])
    assert report["verdict"]["kind"] == "healthy"


def test_xla_does_not_take_the_recorder_for_a_profiler(recorder: Recorder) -> None:
    job = [sys.executable, ROOT / "tools/gpu_check/frameworks/jax_steps.py"]
    recorder.run(job, env={"JAX_PLATFORMS": "cuda"})
    assert recorder.job()["operations"]
    assert [each for each in recorder.job()["ranges"] if each["kind"] == "Annotation"] == []


@pytest.mark.parametrize("times", ["auto", "off"])
def test_a_late_rank_is_found_with_one_hardware_queue(recorder: Recorder, times: str) -> None:
    job = recorder.standin.sample("late_rank.py", "--timeout=3", ranks=2)
    env = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    verdict = recorder.run(job, f"--device-times={times}", gpus=2, env=env, check=False)["verdict"]
    assert (verdict["kind"], verdict["ranks"]) == ("missing-rank", [1])

"""The soak of tests/benchmarks/soak.py, at a small size."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[1] / "benchmarks/soak.py"


@pytest.mark.parametrize("setting", ["", "expandable_segments:True"])
def test_a_trimmed_run_replays_exactly_and_shows_its_leak(setting: str) -> None:
    result = subprocess.run(
        [sys.executable, SOAK, "--pytorch", "--events", "1000000", "--max-disk", "0.4"],
        env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": setting},
        stdout=subprocess.PIPE,
        check=False,
    )
    assert json.loads(result.stdout)["broken"] == [], result.stdout

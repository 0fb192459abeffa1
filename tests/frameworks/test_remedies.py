"""Follows a report's advice, and `fit`'s predictions, on a Transformers model."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

JOB = Path(__file__).parent / "jobs/language_model.py"


@pytest.fixture
def record(build, standin, tmp_path):
    def run(*arguments, memory="80GiB"):
        path = tmp_path / f"{'-'.join(map(str, arguments))}.rewind"
        command = [build / "bin/gpurewind", "record", "--force", "-o", path, "--"]
        standin.run(*command, sys.executable, JOB, *arguments, memory=memory, check=False)
        report = subprocess.check_output([build / "bin/gpurewind", "report", path, "--json"])
        return json.loads(report) | {"path": path}

    return run


def savings(report):
    return {each["kind"]: each["saves"] for each in report["verdict"]["figures"]["remedies"]}


def test_activations_get_remedies_that_cure(record):
    failed = record(16, memory="8GiB")
    assert failed["verdict"]["kind"] == "capacity"
    assert {"checkpointing", "batch"} <= savings(failed).keys()
    assert not {"fused-optimizer", "smaller-optimizer"} & savings(failed).keys()
    first = next(iter(savings(failed)))
    assert record(16, first, memory="8GiB")["verdict"]["kind"] == "healthy"


def test_what_is_in_use_is_not_advised(record):
    failed = record(64, "checkpointing", "autocast", memory="8GiB")
    assert "chunked-loss" in savings(failed)
    assert not {"checkpointing", "autocast"} & savings(failed).keys()


def test_state_that_cannot_fit_gets_no_smaller_batch(record):
    failed = record(1, memory="2500MiB")
    weights = failed["verdict"]["roles"]["parameters"]
    assert failed["verdict"]["figures"]["least_needed"] == pytest.approx(4 * weights, rel=0.001)
    assert "so no batch size fits" in failed["verdict"]["evidence"][0]
    assert "batch" not in savings(failed)


def test_an_optimizers_temporaries_are_cured_by_fusing(record):
    failed = record(1, memory="3700MiB")
    assert failed["verdict"]["phase"] == "optimizer"
    assert "fused-optimizer" in savings(failed)
    assert record(1, "fused-optimizer", memory="3700MiB")["verdict"]["kind"] == "healthy"


def test_fit_finds_the_largest_batch_from_two_small_ones(record, build):
    command = [build / "bin/gpurewind", "fit", "--capacity", "16GiB", "--json"]
    for batch in (2, 4):
        command += ["--from", f"{batch}={record(batch)['path']}"]
    fit = json.loads(subprocess.check_output(command))
    largest = fit["largest"]
    (device,) = record(largest)["devices"]
    assert fit["peak_requested"] == pytest.approx(device["peak_requested"], rel=0.001)
    assert fit["range"][0] <= device["peak_reserved"] <= fit["range"][1]
    assert record(largest, memory="16GiB")["verdict"]["kind"] == "healthy"
    assert record(largest + 1, memory="16GiB")["verdict"]["kind"] != "healthy"
    gate = subprocess.run([*command, "--check", "--at", str(2 * largest)], check=False)
    assert gate.returncode == 3

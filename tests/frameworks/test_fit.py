"""`gpurewind fit -- COMMAND`, against the same jobs on a stand-in with that much memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

JOBS = Path(__file__).parent / "jobs"
MIB = 1 << 20


@pytest.fixture
def fit(build, tmp_path):
    def run(*words, code=0, env=None):
        command = [build / "bin/gpurewind", "fit", "--json", *map(str, words)]
        env = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
        done = subprocess.run(command, capture_output=True, cwd=tmp_path, env=env, check=False)
        assert done.returncode == code, (done.stdout + done.stderr).decode()
        return json.loads(done.stdout)

    return run


@pytest.fixture
def habit(fit):
    def run(name, *flags, **options):
        job = [sys.executable, JOBS / "habits.py", name]
        return fit("--capacity", "700MiB", *flags, "--", *job, **options)

    return run


def line_of(habit):
    lines = (JOBS / "habits.py").read_text().splitlines()
    (number,) = [i for i, line in enumerate(lines, 1) if line.endswith(f"# READ {habit}")]
    return f"habits.py:{number} "


@pytest.mark.parametrize("kind", ["full", "lora", "convnet", "fsdp2"])
def test_the_largest_size_runs_and_the_next_does_not(fit, build, standin, tmp_path, kind):
    ranks = 4 if kind == "fsdp2" else None
    job = standin.sample(JOBS / "sized.py", kind, ranks=ranks)
    answer = fit("--capacity", "3GiB", "--vary", "bs=2..512", "--steps", 3, "--", *job, "{bs}")
    assert answer["fits"] is True
    assert sum(answer["roles"].values()) == answer["peak_requested"]
    assert len(answer["runs"]) <= 7

    def record(size):
        command = [build / "bin/gpurewind", "record", "-o", tmp_path / f"{size}.rewind", "--"]
        return standin.run(*command, *job, size, gpus=ranks or 1, memory="3GiB", check=False)

    assert record(answer["largest"]).returncode == 0
    too_large = record(answer["largest"] + 1)
    assert too_large.returncode != 0
    assert "Out of memory" in too_large.stderr


def test_masks_labels_and_positions_are_what_the_cpu_computes(standin):
    results = json.loads(standin.run(sys.executable, JOBS / "integers.py").stdout)
    assert {e: device for e, (device, _) in results.items()} == {
        e: cpu for e, (_, cpu) in results.items()
    }
    assert not list(standin.stats.glob("*.uncomputed"))


def test_trls_trainer_fits_alike_under_both_allocators_and_saves_nothing(fit, tmp_path):
    job = ["--gpu", "T4", "--steps", 3, "--", sys.executable, JOBS / "fine_tune.py", "--trl"]
    answer = fit(*job, "--padded")
    assert (answer["fits"], answer["steps"]) == (True, 3)
    assert answer["phases"] == ["data", "forward", "backward", "optimizer"]
    assert answer["range"][0] == answer["range"][1]
    assert not any("masking_utils" in line for line in answer["uncomputed"])
    assert not list(tmp_path.iterdir())
    other = fit(*job, "--padded", env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    assert other["peak_requested"] == answer["peak_requested"]


def test_a_scaled_loss_does_not_skip_the_optimizer(fit):
    answer = fit("--steps", 3, "--", sys.executable, JOBS / "fine_tune.py", "--fp16")
    assert answer["fits"] is None
    assert answer["roles"]["optimizer"] == pytest.approx(2 * answer["roles"]["parameters"], 0.001)


def test_logging_and_checks_leave_the_answer_sure(habit, build, tmp_path):
    answer = habit("logs", "--check", "-o", "kept.rewind")
    assert (answer["fits"], answer["steps"]) == (True, 5)
    assert [line_of("logs") in line for line in answer["uncomputed"]] == [True]
    command = [build / "bin/gpurewind", "report", "--json", tmp_path / "kept.rewind"]
    (device,) = json.loads(subprocess.check_output(command))["devices"]
    assert device["peak_reserved"] == answer["peak_reserved"]
    assert habit("asserts")["fits"] is True


def test_a_size_that_follows_from_an_uncomputed_number_has_no_answer(habit):
    answer = habit("sizes_by_number", "--check", code=3)
    assert answer["fits"] is None
    assert line_of("sizes_by_number") in answer["doubts"][0]


@pytest.mark.parametrize("name", ["sizes_by_mask", "branches"])
def test_an_uncomputed_mask_or_branch_gives_a_range(habit, name):
    answer = habit(name)
    assert answer["fits"] is None
    assert answer["range"][0] < 200 * MIB and answer["range"][1] > 800 * MIB
    assert line_of(name) in answer["uncomputed"][0]


@pytest.mark.parametrize("name", ["leaks", "lengthens"])
def test_growth_has_no_answer(habit, name):
    answer = habit(name)
    assert answer["fits"] is None
    assert "still growing" in answer["doubts"][0]


@pytest.mark.parametrize(
    ("name", "flags", "why"),
    [
        ("polls", [], "kept reading a value that no kernel computed"),
        ("hoards", ["--max-host-memory", "2GiB"], "2.00 GiB of host memory"),
        ("fails", [], "ValueError: no such column"),
    ],
)
def test_a_job_that_does_not_get_through_has_its_line_named(habit, name, flags, why):
    answer = habit(name, *flags, code=1)
    assert answer["fits"] is None
    assert why in answer["doubts"][0]
    assert line_of(name) in answer["doubts"][0]


def test_a_long_evaluation_does_not_hide_the_training_after_it(habit):
    assert habit("evaluates_first")["fits"] is False


def test_the_setting_that_decides_is_named(habit):
    answer = habit("fragments")
    assert answer["fits"] is False
    name, value = answer["setting"].split("=")
    cured = habit("fragments", env={name: value})
    assert cured["fits"] is True
    assert value in cured["assumes"][0]

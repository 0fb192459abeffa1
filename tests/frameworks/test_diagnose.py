"""Each failing sample, and its healthy look-alike, diagnosed under a name that tells nothing."""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[2] / "samples/pytorch"
JOBS = Path(__file__).parent / "jobs"
SHARED_MODULES = ["driver.py", "loop.py", "ranks.py", "train.py"]


class Blind:
    """Records a sample as job.py, with no docstring and no arguments on its command line."""

    def __init__(self, build, standin, folder, device_times):
        self.device_times = device_times
        self.program = build / "bin/gpurewind"
        self.standin = standin
        self.job = folder / "job.py"
        self.trace = folder / "run.rewind"

    def run(self, sample, *arguments, ranks=None, within=(), **options):
        source = (SAMPLES / sample).read_text()
        docstring = ast.parse(source).body[0]
        self.lines = source.splitlines()
        self.lines[: docstring.end_lineno] = [""] * docstring.end_lineno
        self.lines[0] = f"import sys; sys.argv[1:] = {list(map(str, arguments))}"
        self.job.write_text("\n".join(self.lines))
        for module in SHARED_MODULES:
            shutil.copy(SAMPLES / module, self.job.parent)
        record = [
            *within,
            self.program,
            "record",
            self.device_times,
            "--force",
            "-o",
            self.trace,
            "--",
        ]
        command = self.standin.sample(self.job, ranks=ranks)
        self.ended = self.standin.run(*record, *command, gpus=ranks or 1, check=False, **options)
        report = json.loads(subprocess.check_output([self.program, "report", self.trace, "--json"]))
        assert sample not in json.dumps(report)
        self.device = report["devices"][0]
        return report["verdict"]

    def line(self, text):
        """How a report names the line of the sample that has this text."""
        (number,) = (i for i, line in enumerate(self.lines, 1) if text in line)
        return f"job.py:{number} "


@pytest.fixture
def blind(build, standin, tmp_path_factory, device_times):
    return Blind(build, standin, tmp_path_factory.mktemp("run"), device_times)


def kind_and_ranks(verdict):
    return verdict["kind"], verdict["ranks"]


def test_pinned_uploads_run_ahead(blind):
    verdict = blind.run("upload_loop.py", options=("--pinned-memory", "512MiB"))
    assert verdict["kind"] == "run-ahead"
    assert blind.line("pin_memory=True") in " ".join(verdict["evidence"])
    assert "--max-inflight" in verdict["figures"]["apply"]
    assert "Verdict: run-ahead" in blind.ended.stderr


def test_a_deep_queue_that_holds_nothing_is_healthy(blind):
    assert blind.run("prefetch.py", "--single-stream", memory="1GiB")["kind"] == "healthy"
    assert blind.device["peak_in_flight"] > 50


def test_fragmentation_names_the_pinning_line_and_a_setting_that_cures_it(blind):
    verdict = blind.run("fragmentation.py", memory="16GiB")
    assert verdict["kind"] == "fragmentation"
    assert blind.line("results.append") in " ".join(verdict["evidence"])
    variable, setting = verdict["figures"]["apply"].split("=")
    assert (
        blind.run("fragmentation.py", memory="16GiB", env={variable: setting})["kind"] == "healthy"
    )


def test_kept_graphs_are_a_leak_and_warm_up_growth_is_not(blind):
    assert blind.run("leak.py", memory="2GiB")["kind"] == "leak"
    assert blind.run("leak.py", "--warm-up=15", "--steps=40", memory="2GiB")["kind"] == "healthy"


def test_a_deep_model_is_too_large_and_the_breakdown_is_pytorchs_own(blind):
    verdict = blind.run("too_large.py", memory="4GiB")
    assert verdict["kind"] == "capacity"
    parts = verdict["breakdown"]
    assert sum(size or 0 for size in parts.values()) == 4 << 30
    for part, words in [
        ("live", "is allocated by PyTorch"),
        ("cached", "is reserved by PyTorch but unallocated"),
        ("free", "is free"),
    ]:
        size, unit = re.search(rf"([\d.]+) ([MG])iB {words}", blind.ended.stderr).groups()
        assert f"{parts[part] / 2 ** {'M': 20, 'G': 30}[unit]:.2f}" == size


def test_a_caught_out_of_memory_is_healthy(blind):
    verdict = blind.run("too_large.py", "--find-batch", "--steps=1", memory="4GiB")
    assert verdict["kind"] == "healthy"
    assert "failed request" in " ".join(verdict["evidence"])


@pytest.mark.parametrize(("share", "kind"), [(0.7, "neighbour"), (0.2, "healthy")])
def test_another_process_on_the_card(blind, share, kind):
    other = [sys.executable, JOBS / "beside.py", SAMPLES / "neighbour.py", f"--hold={share}"]
    verdict = blind.run("neighbour.py", memory="2GiB", within=other)
    assert verdict["kind"] == kind
    if kind == "neighbour":
        (seen,) = verdict["figures"]["neighbours"]
        assert seen["pid"] == int(blind.ended.stdout)
        assert seen["bytes"] == pytest.approx(share * (2 << 30), abs=2 << 20)


def test_a_library_finds_no_room_beside_the_cache(blind):
    assert blind.run("library_memory.py", memory="4GiB")["kind"] == "library-workspace"
    assert blind.run("library_memory.py", "--empty-cache", memory="4GiB")["kind"] == "healthy"


def test_a_fault_lists_the_kernel_and_not_only_the_line_that_noticed(blind):
    verdict = blind.run("stale_pointer.py")
    assert verdict["kind"] == "device-fault"
    assert "mark_done" in [suspect["name"] for suspect in verdict["figures"]["suspects"]]
    assert blind.run("stale_pointer.py", "--keep")["kind"] == "healthy"


def test_a_late_rank_is_missing(blind):
    verdict = blind.run("late_rank.py", "--timeout=3", ranks=2)
    assert kind_and_ranks(verdict) == ("missing-rank", [1])
    assert blind.line("dist.all_reduce") in verdict["summary"]


def test_a_slow_rank_that_comes_in_time_is_healthy(blind):
    assert blind.run("late_rank.py", "--seconds=2", "--timeout=300", ranks=2)["kind"] == "healthy"


def test_a_shorter_tensor_is_a_mismatch(blind):
    verdict = blind.run("mismatch.py", "--timeout=3", ranks=2)
    assert kind_and_ranks(verdict) == ("collective-mismatch", [1])
    assert sorted(call["count"] for call in verdict["figures"]["calls"]) == [1000, 1 << 16]


def test_unequal_numbers_of_calls_are_healthy(blind):
    assert blind.run("mismatch.py", "--how=none", "--timeout=300", ranks=3)["kind"] == "healthy"


def test_lightnings_kernel_timeout_blames_the_rank_that_was_saving(blind):
    # Else PyTorch's watchdog may abort the rank before its main thread has printed the symptom.
    env = {"TORCH_NCCL_RETHROW_CUDA_ERRORS": "0"}
    options = ("--kernel-timeout", 5)
    verdict = blind.run("lightning_checkpoint.py", ranks=2, options=options, env=env)
    assert "batchnorm.py" in blind.ended.stderr, blind.ended.stderr
    assert kind_and_ranks(verdict) == ("kernel-timeout", [0])
    assert "all_gather" in verdict["cause"]
    assert "in save_checkpoint" in " ".join(verdict["evidence"])


def test_a_slow_checkpoint_is_healthy_with_no_time_limit(blind):
    assert blind.run("lightning_checkpoint.py", "--seconds=2", ranks=2)["kind"] == "healthy"

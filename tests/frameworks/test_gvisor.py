"""Under gVisor, whose /proc lists threads as children and spells its counters differently."""

import json
import shutil
import subprocess

import pytest

GVISOR = ("runsc", "--rootless", "--network=none", "--ignore-cgroups", "do")
UNTIL_STALL = "--stall-after 3 --stall-kill"


@pytest.fixture
def record(build, tmp_path):
    """Gives the report. The sandbox's files go with it, so the report is made inside."""
    if not shutil.which("runsc") or subprocess.run([*GVISOR, "true"], check=False).returncode != 0:
        pytest.skip("gVisor does not start here; ./dev test installs it")

    def run(flags, *job):
        script = (
            f'gpurewind-standin --gpus 2 -- gpurewind record -o run {flags} -- "$@" >&2;'
            "gpurewind report run --json"
        )
        ended = subprocess.run(
            [*GVISOR, "env", f"PATH={build}/bin:/usr/bin:/bin", "OMP_NUM_THREADS=1"]
            + ["sh", "-c", script, "sh", *map(str, job)],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            check=True,
            timeout=400,
        )
        return json.loads(ended.stdout)

    return run


def ranks_of(report):
    return sorted(each["rank"] for each in report["processes"] if each["rank"] is not None)


def test_two_ranks_are_two(record, standin):
    report = record("", *standin.sample("distributed.py", "--steps=3", ranks=2))
    assert report["verdict"]["kind"] == "healthy"
    assert ranks_of(report) == [0, 1]
    assert all(device["collectives"] > 0 for device in report["devices"])


def test_a_hang_is_noticed_though_a_rank_spins(record, build):
    ranks = 'for r in 0 1; do RANK=$r WORLD_SIZE=2 "$0" LastRankStops id & done; wait'
    report = record(UNTIL_STALL, "sh", "-c", ranks, build / "tests/cuda_job")
    assert (report["verdict"]["kind"], report["verdict"]["ranks"]) == ("missing-rank", [1])
    assert ranks_of(report) == [0, 1]


def test_a_job_that_only_writes_is_not_ended(record, build):
    report = record(
        UNTIL_STALL.replace("3", "1.5"), build / "tests/cuda_job", "SavesBesideAPoller", "f"
    )
    assert report["verdict"]["kind"] == "healthy"

"""The folder that goes to a GPU machine, run on its own copy of the stand-in."""

import json
import subprocess
import sys
import tarfile

import pytest
from conftest import ROOT, Standin, need_own_network


@pytest.fixture(scope="module")
def folder(build, tmp_path_factory):
    packed = tmp_path_factory.mktemp("packed")
    pack = [ROOT / "dev", "run", "python", ROOT / "tools/packaging/pack_gpu_check.py"]
    subprocess.run([*pack, packed, "--build", build], check=True)
    return packed.rename(packed.with_name("moved"))


def run(folder, tmp_path, only, *flags, **device):
    archive = tmp_path / "results.tar.gz"
    command = [folder / "run", "-o", archive, "--python", sys.executable, "--only", only, *flags]
    bare = {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": ""}
    standin = Standin(folder, tmp_path / "stats")
    ended = standin.run(*command, "--minutes=30", env=bare, check=False, **device)
    with tarfile.open(archive) as results:
        rows = json.load(results.extractfile("gpu-check-results/results.json"))["checks"]
        return ended, {row["check"]: row for row in rows}, results.getnames()


def test_it_passes_on_the_standin(folder, tmp_path):
    need_own_network()
    probes = "timer|queue-depth|markers|pool-growth|fixed-addresses|hung-kernel|overhead"
    only = f"{probes}|exact|exact-pytorch|prediction|run-ahead|fragmentation|distributed"
    only += "|transformers|fit"
    ended, rows, files = run(folder, tmp_path, only, gpus=2, memory="80GiB")
    assert {name: row["result"] for name, row in rows.items()} == dict.fromkeys(
        ["device", *only.split("|")], "pass"
    ), ended.stdout
    assert ended.returncode == 0
    assert "not a GPU" in ended.stdout.splitlines()[-1]
    assert "through NCCL" in rows["distributed"]["found"]
    assert "gpu-check-results/logs/exact.txt" in files
    assert "gpu-check-results/traces/run-ahead/job.rewind" in files
    assert sum(file.stat().st_size for file in folder.rglob("*")) < 48 << 20


def test_it_goes_on_past_a_failure(folder, tmp_path):
    limit = ("--kernel-timeout", "0.3")
    ended, rows, _ = run(folder, tmp_path, "queue-depth|pool-growth|late-rank", options=limit)
    assert [row["result"] for row in rows.values()] == ["pass", "FAIL", "pass", "skip"]
    assert ended.returncode == 1

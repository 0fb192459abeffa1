"""Real PyTorch's launches, captured and issued again. On the stand-in they compute nothing."""

import json
import sys
from pathlib import Path

import pytest

BATCHES = Path(__file__).parent / "jobs/side_stream_batches.py"


@pytest.fixture
def replay_exactly(build, standin, tmp_path):
    def run(job, allocator):
        program, trace = build / "bin/gpurewind", tmp_path / "run.rewind"
        standin.run(program, "record", "--capture", "kernels", "-o", trace, "--", *job)
        flags = ["--engine", "gpu", "--kernels", "recorded", "--deadline", 120, "--json"]
        answer = standin.run(program, "replay", trace, "--allocator", allocator, *flags)
        return json.loads(answer.stdout)["runs"][0]

    return run


def test_every_kernel_of_a_graph_and_its_warm_up_runs_again(standin, replay_exactly):
    # With this allocator, a pointer that was not relocated leads nowhere, and faults.
    run = replay_exactly(standin.sample("cuda_graph.py", "--steps", 2), "direct")
    assert run["outcome"] == "fits"
    assert [finding["kind"] for finding in run["findings"]] == ["checksums"]
    job, replay = (counts for counts in standin.counts().values() if counts["kernels"] > 100)
    assert (replay["copies"], replay["memsets"]) == (job["copies"], job["memsets"])


@pytest.mark.parametrize("flags", [[], ["--record-stream"]])
def test_a_missing_record_stream_is_named(replay_exactly, flags):
    run = replay_exactly([sys.executable, BATCHES, *flags], "torch")
    sites = [each["call_site"] for each in run["findings"] if each["kind"] == "use-after-free"]
    line = BATCHES.read_text().splitlines().index("    result = batch + 1") + 1
    assert sites == ([] if flags else [f"{BATCHES}:{line} in <module>"])

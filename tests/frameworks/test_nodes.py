"""Two torchrun nodes on one machine, each under its own `record`."""

import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path

JOB = Path(__file__).parent / "jobs/fails_once.py"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def test_two_nodes_and_a_restart_give_one_trace_and_the_first_failure(standin, build, tmp_path):
    trace, marker, gpurewind = tmp_path / "run.rewind", tmp_path / "failed", build / "bin/gpurewind"
    node = [
        *(gpurewind, "record", "-o", trace, "--", sys.executable, "-m", "torch.distributed.run"),
        *("--nnodes=2", "--nproc-per-node=1", "--max-restarts=1", "--rdzv-backend=c10d"),
        *(f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1", JOB, marker),
    ]
    command = shlex.join(map(str, node))
    both = f"{command} & first=$!; {command} && wait $first"
    # In torchrun's shared store, a restarted rank can find the old NCCL id, and hang.
    own_store = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    standin.run("sh", "-c", both, gpus=2, memory="1GiB", env=own_store)

    report = json.loads(subprocess.check_output([gpurewind, "report", "--json", trace]))
    ranks = {(p["attempt"], p["rank"]): p for p in report["processes"] if p["rank"] is not None}
    assert sorted(ranks) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert ranks[0, 1]["pid"] == int(marker.read_text())
    assert [ranks[1, rank]["exit_code"] for rank in (0, 1)] == [0, 0]

    verdict = report["verdict"]
    assert (verdict["attempt"], verdict["kind"], verdict["ranks"]) == (0, "capacity", [1])
    assert [other["kind"] for other in verdict["other_attempts"]] == ["healthy"]
    # One for each record, each torchrun and each rank of an attempt.
    assert sorted(path.suffix for path in trace.iterdir()) == [".chunks"] * 8 + [".roster"]

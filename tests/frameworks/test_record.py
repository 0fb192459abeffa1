"""Unmodified PyTorch under the recorder, against the stand-in's and PyTorch's own counts."""

import json
import pickle
import subprocess
import sys
import textwrap
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[2] / "samples/pytorch"
MIB = 1 << 20


class Recording:
    def __init__(self, build, standin, folder):
        self.build = build
        self.standin = standin
        self.folder = folder
        self.path = folder / "run.rewind"

    def run(self, *command, env=None, **options):
        record = [self.build / "bin/gpurewind", "record", "-o", self.path, "--"]
        env = {"PYTHONPATH": str(SAMPLES), **(env or {})}
        self.result = self.standin.run(*record, *command, env=env, **options)
        assert "not implemented" not in self.result.stderr
        trace = json.loads(subprocess.check_output([self.build / "tests/dump_trace", self.path]))
        self.processes = trace["processes"]
        self.gaps = trace["gaps"] + [gap for process in self.processes for gap in process["gaps"]]
        return next(process for process in self.processes if process["is_job"])

    def script(self, source, *arguments, **options):
        script = self.folder / "job.py"
        script.write_text(textwrap.dedent(source))
        return self.run(sys.executable, script, *arguments, **options)

    def sample(self, name, *arguments, ranks=None, env=None):
        """The processes that used the device, after checking them against the stand-in's counts."""
        command = self.standin.sample(name, *arguments, "--steps=3", ranks=ranks)
        self.run(*command, gpus=ranks or 1, env=env)
        assert self.gaps == []
        expected = {pid: +counts for pid, counts in self.standin.counts().items() if +counts}
        workers = [process for process in self.processes if counts_of(process)]
        assert {process["pid"]: counts_of(process) for process in workers} == expected
        assert len(workers) == (ranks or 1)
        for process in workers:
            assert process["exit_code"] == 0
            assert all(op["call"] and op["timing"] == "Measured" for op in process["operations"])
        return workers

    def report(self, *flags):
        command = [self.build / "bin/gpurewind", "report", self.path, *flags]
        return subprocess.check_output(command, text=True)


@pytest.fixture
def recording(build, standin, tmp_path):
    return Recording(build, standin, tmp_path)


def events(process, layer, *actions):
    chosen = [event for event in process["memory"] if event["layer"] == layer]
    return [event for event in chosen if not actions or event["action"] in actions]


def counts_of(process):
    kinds = Counter(operation["kind"] for operation in process["operations"])
    layers = ("Direct", "Pool", "Virtual", "Managed")
    return +Counter(
        kernels=kinds["Kernel"],
        copies=kinds["Copy"],
        memsets=kinds["Memset"],
        graph_launches=sum(call["kind"] == "GraphLaunch" for call in process["calls"]),
        allocations=sum(len(events(process, layer, "Allocate")) for layer in layers),
        collectives=len(process["collectives"]),
        cudnn_executions=sum(event["action"] == "Supplied" for event in process["workspaces"]),
    )


def source_of(item):
    file, _, line = item["stack"][0]
    return Path(file).read_text().splitlines()[line - 1].strip()


def test_a_transformer_is_recorded_whole_with_its_own_lines(recording):
    (job,) = recording.sample("train.py")
    (device,) = json.loads(recording.report("--json"))["devices"]
    assert device["kernels"] == counts_of(job)["kernels"] > 200
    assert f"peak {device['peak_allocated'] / MIB:.1f} MiB" in recording.result.stdout

    for items in job["operations"], events(job, "Framework", "Allocate"):
        assert {frame[0] for item in items for frame in item["stack"]} == {
            str(SAMPLES / "train.py")
        }
        assert {"loss.backward()", "optimizer.step()"} < {source_of(item) for item in items}
    assert "train.py:" in recording.report()


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_ranks_agree_on_their_collectives(recording, strategy):
    ranks = recording.sample("distributed.py", f"--strategy={strategy}", ranks=2)
    assert [process["rank"] for process in ranks] == [0, 1]
    assert [process["rank"] for process in recording.processes].count(None) == 1
    keys = ("identity", "size", "sequence", "name", "count", "data_type")
    first, second = ([[c[key] for key in keys] for c in rank["collectives"]] for rank in ranks)
    assert first == second
    for process in ranks:
        for collective in process["collectives"]:
            assert collective["rank"] == process["rank"]
            assert collective["has_kernel"] and collective["stack"]


@pytest.mark.parametrize("legacy", ["0", "1"])
def test_cudnn_gets_the_workspace_that_it_asked_for(recording, legacy):
    (job,) = recording.sample("convnet.py", env={"TORCH_CUDNN_V8_API_DISABLED": legacy})
    asked, pairs = {}, []
    for event in job["workspaces"]:
        if event["action"] == "Queried":
            asked[event["problem"]] = event["bytes"]
        else:
            pairs.append((asked[event["problem"]], event["bytes"]))
    assert len({wanted for wanted, _ in pairs}) > 4
    assert all(wanted == supplied for wanted, supplied in pairs)


def test_a_graph_has_its_nodes_and_its_own_pool(recording):
    (job,) = recording.sample("cuda_graph.py")
    assert sum(op["call"] == "GraphLaunch" for op in job["operations"]) > 3 * 100
    pooled = [event for event in events(job, "Framework", "Allocate") if event["pool"]]
    assert "loss.backward()" in {source_of(event) for event in pooled}
    assert len({event["stream"] for event in pooled}) == 1


def test_loader_workers_and_pinned_batches(recording):
    (job,) = recording.sample("data_loader.py")
    batch = 16 * 129 * 8
    pinned = events(job, "FrameworkPinned", "Allocate")
    assert [(event["bytes"], event["block"]) for event in pinned] == [(batch, 32768)] * 3
    assert len(events(job, "FrameworkPinned", "RecordStream")) >= 2
    segments = events(job, "FrameworkPinned", "SegmentAllocate")
    assert [e["address"] for e in segments] == [
        e["address"] for e in events(job, "Pinned", "Allocate")
    ]


SNAPSHOT_ACTIONS = {
    "alloc": "Allocate",
    "free_requested": "FreeRequested",
    "free_completed": "FreeCompleted",
    "segment_alloc": "SegmentAllocate",
    "segment_free": "SegmentFree",
    "segment_map": "SegmentMap",
    "segment_unmap": "SegmentUnmap",
    "oom": "OutOfMemory",
}

ALLOCATOR_JOB = """
    import pickle, sys, torch, train
    torch.cuda.memory._record_memory_history(context=None)
    model = train.LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    side = torch.cuda.Stream()
    for size in (4, 16, 8):
        with torch.cuda.stream(side):
            batch = train.random_batch(size).cuda()
        torch.cuda.current_stream().wait_stream(side)
        batch.record_stream(torch.cuda.current_stream())
        train.train_step(model, optimizer, batch)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.5)
    held = []
    try:
        while True:
            held.append(torch.empty(90_000_001, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        pass
    with open(sys.argv[1], "wb") as file:
        pickle.dump(torch.cuda.memory._snapshot()["device_traces"][0], file)
"""


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_allocator_events_equal_pytorchs_own_history(recording, tmp_path, settings):
    env = {"PYTORCH_CUDA_ALLOC_CONF": settings} if settings else {}
    job = recording.script(ALLOCATOR_JOB, tmp_path / "history", env=env, memory="1GiB")
    history = pickle.loads((tmp_path / "history").read_bytes())
    assert recording.gaps == []

    def numbered(streams):
        first_seen = {}
        return [first_seen.setdefault(stream, len(first_seen)) for stream in streams]

    history = [entry for entry in history if entry["action"] != "snapshot"]
    recorded = events(job, "Framework", *SNAPSHOT_ACTIONS.values())
    recorded, after_the_snapshot = recorded[: len(history)], recorded[len(history) :]
    assert [
        (e["action"], e["block" if e["action"] == "OutOfMemory" else "address"], e["bytes"])
        for e in recorded
    ] == [
        (SNAPSHOT_ACTIONS[e["action"]], e.get("addr", e.get("device_free")), e["size"])
        for e in history
    ]
    streams = numbered(entry["stream"] for entry in history)
    assert numbered(event["stream"] for event in recorded) == streams
    assert all(event["action"].startswith("Free") for event in after_the_snapshot)

    actions = {entry["action"] for entry in history}
    assert actions >= {"oom", "segment_unmap" if settings else "segment_free"}
    assert max(streams) == 1 and len(history) > 1000
    assert len(events(job, "Framework", "RecordStream")) == 3
    assert [source_of(e) for e in events(job, "Framework", "EmptyCache")] == [
        "torch.cuda.empty_cache()"
    ]
    assert [event["bytes"] for event in events(job, "Framework", "SetLimit")] == [512 * MIB]
    assert job["facts"].get("allocator_settings", "") == settings


def test_the_users_profiler_keeps_working(recording, tmp_path):
    job = recording.script(
        """
        import sys, torch
        torch.cuda.memory._set_allocator_settings("max_split_size_mb:64")
        x = torch.ones(8, device="cuda")
        torch.cuda.synchronize()
        with torch.profiler.profile() as profile:
            for step in range(5):
                with torch.cuda.nvtx.range(f"step {step}"):
                    x += 1
            torch.cuda.synchronize()
        profile.export_chrome_trace(sys.argv[1])
        """,
        tmp_path / "profile.json",
        env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True,max_split_size_mb:32"},
    )
    profile = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "kernel" for event in profile) == 5
    assert [op["timing"] for op in job["operations"]] == ["Measured"] + ["Estimated"] * 5
    assert [gap["kind"] for gap in recording.gaps] == ["NoDeviceTimes"]
    assert [r["name"] for r in job["ranges"]] == [f"step {step}" for step in range(5)]
    assert job["facts"]["allocator_settings"] == "expandable_segments:True,max_split_size_mb:64"


@pytest.mark.parametrize("reason", ["no symbol table", "release is not known"])
def test_an_unknown_pytorch_falls_back_to_block_sizes_and_says_so(recording, tmp_path, reason):
    library = Path(find_spec("torch").origin).parent / "lib/libc10_cuda.so"
    copy = bytearray(library.read_bytes())
    if reason == "no symbol table":
        copy[0x3C:0x3E] = b"\0\0"  # the number of sections
    else:
        (tmp_path / "version.py").write_text("__version__ = '3.0.0'")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / library.name).write_bytes(copy)
    job = recording.script(
        """
        import ctypes, sys
        for path in sys.argv[1:]:
            ctypes.CDLL(path)
        import torch
        torch.empty(1000, dtype=torch.uint8, device="cuda")
        """,
        library.with_name("libc10.so"),
        tmp_path / "lib" / library.name,
    )
    assert [gap["kind"] for gap in recording.gaps] == ["NoAllocatorEvents"]
    assert reason in recording.gaps[0]["reason"]
    assert [(e["action"], e["bytes"], e["block"]) for e in events(job, "Framework")] == [
        ("ReservedLevel", 2 * MIB, -1),
        ("Allocate", -1, 1024),
        ("Free", -1, 1024),
    ]


def test_the_drivers_pool_as_backend_shows_each_request(recording):
    job = recording.script(
        'import torch; torch.empty(3 << 20, dtype=torch.uint8, device="cuda")',
        env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    )
    assert recording.gaps == []
    assert [event["bytes"] for event in events(job, "Pool", "Allocate")] == [3 * MIB]
    assert events(job, "Framework") == []

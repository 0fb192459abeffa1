"""Unmodified PyTorch runs on the stand-in."""

import json
import re
import shutil
import sys
import textwrap
from collections import Counter

import pytest
from conftest import ROOT

SAMPLES = ROOT / "samples/pytorch"


def run_python(standin, source, env=None, **options):
    env = {"PYTHONPATH": str(SAMPLES), **(env or {})}
    result = standin.run(sys.executable, "-c", textwrap.dedent(source), env=env, **options)
    assert "not implemented" not in result.stderr
    return result


def run_sample(standin, *arguments, ranks=None, env=None):
    """The counts of the processes that launched kernels."""
    command = standin.sample(*arguments, "--steps=3", ranks=ranks)
    result = standin.run(*command, gpus=ranks or 1, env=env)
    assert result.stdout.count("3 steps on gpurewind stand-in (not a GPU)") == (ranks or 1)
    assert "not implemented" not in result.stderr
    return [counts for counts in standin.counts().values() if counts["kernels"]]


def test_the_profiler_sees_what_the_standin_counts(standin, tmp_path):
    run_python(
        standin,
        f"""
        import torch, train
        with torch.profiler.profile() as profile:
            train.main()
        profile.export_chrome_trace("{tmp_path}/profile.json")
        """,
    )
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    seen = Counter(event.get("cat") for event in events)
    (counts,) = standin.counts().values()
    assert seen["kernel"] == counts["kernels"] > 500
    assert (seen["gpu_memcpy"], seen["gpu_memset"]) == (counts["copies"], counts["memsets"])
    calls = {e["args"]["correlation"] for e in events if e.get("cat", "").startswith("cuda_")}
    assert all(e["args"]["correlation"] in calls for e in events if e.get("cat") == "kernel")


@pytest.mark.parametrize(
    "allocator",
    ["expandable_segments:False", "expandable_segments:True", "backend:cudaMallocAsync"],
)
def test_each_allocator_runs_out_of_memory_and_recovers(standin, allocator):
    run_python(
        standin,
        """
        import torch
        held = []
        try:
            while len(held) < 20:
                held.append(torch.empty(100 << 20, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            pass
        assert len(held) == 10, len(held)
        held.clear()
        torch.cuda.empty_cache()
        assert torch.cuda.mem_get_info() == (1 << 30, 1 << 30)

        values = torch.arange(1000)
        peer = values.pin_memory().cuda(non_blocking=True).clone().to("cuda:1")
        assert peer.cpu().equal(values)
        card = torch.cuda.get_device_properties(1)
        assert (card.major, card.multi_processor_count, card.L2_cache_size) == (8, 108, 40 << 20)
        """,
        env={"PYTORCH_CUDA_ALLOC_CONF": allocator},
        gpus=2,
        memory="1GiB",
    )


@pytest.mark.parametrize("legacy", ["0", "1"])
def test_convolutions_go_through_cudnn(standin, legacy):
    (counts,) = run_sample(standin, "convnet.py", env={"TORCH_CUDNN_V8_API_DISABLED": legacy})
    # Two stages: forward, filter gradient and two normalisations each; one data gradient.
    assert counts["cudnn_executions"] == 3 * (2 * 4 + 1)


def test_a_graph_replays_a_whole_step(standin):
    (counts,) = run_sample(standin, "cuda_graph.py")
    assert counts["graph_launches"] == 3
    assert counts["kernels"] > 4 * 100


@pytest.mark.skipif(not shutil.which("gcc"), reason="Triton builds its launcher with gcc")
def test_compiled_functions_launch_triton_kernels(standin, tmp_path):
    pytest.importorskip("triton.runtime.build")  # in 2.5.1 it needs setuptools, undeclared
    run_python(
        standin,
        """
        import torch
        fused = torch.compile(lambda x: (x * 2 + 1).sin())
        x = torch.empty(100, device="cuda")
        fused(x)
        with torch.profiler.profile() as profile:
            fused(x)
            torch.cuda.synchronize()
        names = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
        assert any(name.startswith("triton_") for name in names), names
        """,
        env={"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)},
    )


def test_loader_workers_leave_the_device_alone(standin):
    run_sample(standin, "data_loader.py")
    assert len(standin.counts()) == 1


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_ranks_train_in_step(standin, strategy):
    first, second = run_sample(standin, "distributed.py", f"--strategy={strategy}", ranks=2)
    assert first["collectives"] == second["collectives"] >= 3


def test_torchrun_has_no_interface_but_loopback_to_listen_on(standin):
    torchrun = standin.sample("train.py", ranks=1)[:-1]
    interfaces = standin.run(*torchrun, "--no-python", "cat", "/proc/net/dev").stdout
    assert re.findall(r"(\w+):", interfaces) == ["lo"]


def test_the_kernels_that_handle_sizes_agree_with_the_cpu(standin):
    run_python(
        standin,
        """
        import torch
        def results(a, b):
            yield from (a > b, a >= b, a < b, a <= b, a[1:] > b[1:], a - 3, a.add(b, alpha=-2))
            yield from (a.sum(), a[1:2].sum(), torch.cat([a, b[:3], b]))
            yield from (torch.cat([a, b]), torch.cat([a.view(2, 2), b.view(2, 2)]))
        a, b = torch.tensor([5, -7, 1 << 40, 3]), torch.tensor([9, -8, 2, 3])
        for on_cpu, on_device in zip(results(a, b), results(a.cuda(), b.cuda())):
            assert on_device.cpu().equal(on_cpu), (on_device.cpu(), on_cpu)
        """,
    )


def test_object_collectives_deliver_their_objects(standin):
    job = standin.sample(ROOT / "tests/frameworks/jobs/objects.py", ranks=2)
    assert standin.run(*job, gpus=2).stdout.count("all objects arrived") == 2

"""Counts the kernels that torch.profiler sees, in two sessions.

usage: torch_profiler.py eager|graph
"""

import sys

import torch


def main() -> None:
    weight = torch.ones(512, 512, device="cuda")

    def step() -> None:
        hidden = weight
        for _ in range(10):
            hidden = (hidden @ weight).tanh()

    run = step
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step()
    torch.cuda.synchronize()
    if sys.argv[1] == "graph":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        run = graph.replay
        run()

    for session in ("first", "second"):
        torch.cuda.synchronize()
        with torch.profiler.profile() as profile:
            for _ in range(10):
                run()
            torch.cuda.synchronize()
        on_device = torch.autograd.DeviceType.CUDA
        print(session, sum(event.device_type == on_device for event in profile.events()))


if __name__ == "__main__":
    main()

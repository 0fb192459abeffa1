"""Captures a whole training step of the transformer as a CUDA graph, and replays it."""

import argparse

import torch
from train import LanguageModel, random_batch, report, train_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, capturable=True)
    tokens = random_batch().cuda()

    # The optimizer's state must exist before the capture, and not come from the default stream.
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        train_step(model, optimizer, tokens)
    torch.cuda.current_stream().wait_stream(warm_up)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        train_step(model, optimizer, tokens)
    for _ in range(options.steps):
        tokens.copy_(random_batch(), non_blocking=True)
        graph.replay()
    report(options.steps)


if __name__ == "__main__":
    main()

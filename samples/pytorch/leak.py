"""Sums its evaluation losses as tensors, so each step's whole graph stays alive.

With --warm-up it keeps only the first few steps' graphs: memory grows, and then stays level.
"""

import argparse

import torch
from train import LanguageModel, random_batch, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--warm-up", type=int, metavar="STEPS")
    options = parser.parse_args()

    model = LanguageModel().cuda()
    total = torch.zeros((), device="cuda")
    for step in range(options.steps):
        tokens = random_batch(options.batch).cuda()
        loss = model(tokens)
        keeps_graph = options.warm_up is None or step < options.warm_up
        total = total + (loss if keeps_graph else loss.detach())
    report(options.steps)


if __name__ == "__main__":
    main()

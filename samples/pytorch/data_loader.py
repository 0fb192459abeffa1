"""Feeds the transformer from DataLoader worker processes, through pinned memory."""

import argparse

import torch
from torch.utils.data import DataLoader, TensorDataset
from train import LanguageModel, random_batch, report, train_step

BATCH = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    dataset = TensorDataset(random_batch(BATCH * options.steps))
    for (tokens,) in DataLoader(dataset, BATCH, num_workers=options.workers, pin_memory=True):
        train_step(model, optimizer, tokens.cuda(non_blocking=True))
    report(options.steps)


if __name__ == "__main__":
    main()

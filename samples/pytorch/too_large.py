"""Trains a deep model on a batch whose activations need twice the card.

Its first forward pass keeps memory layer after layer, much as a leak would step after step. With
--find-batch it catches the error and halves the batch until it fits.
"""

import argparse

import torch
from train import SEQUENCE, LanguageModel, random_batch, report, train_step

LAYERS = 48
WIDTH = 128
# What a layer keeps for its backward pass is about sixteen times its input.
BYTES_PER_SEQUENCE = LAYERS * 16 * SEQUENCE * WIDTH * 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--find-batch", action="store_true")
    options = parser.parse_args()

    model = LanguageModel(WIDTH, LAYERS).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    batch = 2 * torch.cuda.mem_get_info()[1] // BYTES_PER_SEQUENCE
    done = 0
    while done < options.steps:
        try:
            train_step(model, optimizer, random_batch(batch).cuda())
            done += 1
        except torch.cuda.OutOfMemoryError:
            if not options.find_batch:
                raise
            batch //= 2
    report(options.steps)


if __name__ == "__main__":
    main()

"""An ordinary bug: the last batch has shorter sequences, and the model raises an exception.

With --skip the job prints the traceback, drops the batch and finishes.
"""

import argparse
import traceback

import torch
from train import LanguageModel, random_batch, report, train_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", action="store_true")
    options = parser.parse_args()

    model = LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    batches = [random_batch(), random_batch(), random_batch()[:, :100]]
    for tokens in batches:
        try:
            train_step(model, optimizer, tokens.cuda())
        except RuntimeError:
            if not options.skip:
                raise
            traceback.print_exc()
    report(len(batches))


if __name__ == "__main__":
    main()

"""Trains a transformer in bfloat16 that is large enough for the host to run ahead.

usage: bf16_transformer.py STEPS
"""

import sys

import torch
from loop import run_steps
from train import LanguageModel, random_batch, train_step


def main() -> None:
    with torch.device("cuda"):
        model = LanguageModel(width=1024, layers=4).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters())

    def step(_: int) -> None:
        train_step(model, optimizer, random_batch(256).pin_memory().cuda(non_blocking=True))

    run_steps(step, int(sys.argv[1]))


if __name__ == "__main__":
    main()

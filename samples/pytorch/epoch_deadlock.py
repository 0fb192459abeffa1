"""Hangs on the host after the first epoch, with the device drained, as in poets-ai/elegy 246.

A step takes an exclusive hold on each buffer that it updates in place, as JAX did for donated
arguments. Resetting the metrics gives two of them one buffer, so the next step waits for a hold
that it has itself. With --distinct, each metric is reset to a buffer of its own.
"""

import argparse
import threading
from contextlib import ExitStack

import torch
from train import LanguageModel, random_batch, report, train_step

STEPS = 3


class Buffer:
    def __init__(self) -> None:
        self.value = torch.zeros((), device="cuda")
        self.hold = threading.Lock()


def update_metrics(metrics: dict[str, Buffer]) -> None:
    with ExitStack() as holds:
        for buffer in metrics.values():
            holds.enter_context(buffer.hold)
        for buffer in metrics.values():
            buffer.value += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--distinct", action="store_true")
    options = parser.parse_args()

    model = LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    metrics = {"total": Buffer(), "count": Buffer()}
    for epoch in range(2):
        for _ in range(STEPS):
            train_step(model, optimizer, random_batch().cuda(non_blocking=True))
            update_metrics(metrics)
        print(f"epoch {epoch} done", flush=True)
        if options.distinct:
            metrics = {name: Buffer() for name in metrics}
        else:
            metrics = dict.fromkeys(metrics, Buffer())
    report(2 * STEPS)


if __name__ == "__main__":
    main()

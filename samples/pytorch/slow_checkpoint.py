"""A healthy job whose device stands idle while a checkpoint trickles out to slow storage."""

import argparse
import io
import tempfile
import time

import torch
from train import LanguageModel, random_batch, report, train_step

PIECES = 100


def save_slowly(model: torch.nn.Module, seconds: float) -> None:
    state = io.BytesIO()
    torch.save(model.state_dict(), state)
    size = state.tell() // PIECES + 1
    state.seek(0)
    with tempfile.TemporaryFile(buffering=0) as file:
        while piece := state.read(size):
            file.write(piece)
            time.sleep(seconds / PIECES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="that each checkpoint takes")
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()

    model = LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    for epoch in range(options.epochs):
        train_step(model, optimizer, random_batch().cuda())
        print(f"saving epoch {epoch}", flush=True)
        save_slowly(model, options.seconds)
    report(options.epochs)


if __name__ == "__main__":
    main()

"""Trains a small convolutional classifier through cuDNN, on random images."""

import argparse

import torch
from torch import nn
from train import report


def stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.MaxPool2d(2),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = nn.Sequential(stage(3, 32), stage(32, 64), nn.Flatten(), nn.Linear(64 * 8 * 8, 10))
    model.cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(options.steps):
        images = torch.randn(64, 3, 32, 32, device="cuda")
        labels = torch.randint(10, (64,), device="cuda")
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    report(options.steps)


if __name__ == "__main__":
    main()

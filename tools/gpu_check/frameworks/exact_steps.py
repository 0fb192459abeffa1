"""Deterministic training steps that download their loss and some weights, for an exact replay.

usage: exact_steps.py graph|convnet|full-card
"""

import sys

import torch
from convnet import stage
from torch import nn
from train import LanguageModel, random_batch, train_step


def download(model: nn.Module, loss: torch.Tensor) -> None:
    ends = [weight.detach().flatten()[-256:] for weight in model.parameters()]
    print(loss.item(), torch.cat(ends).cpu().sum().item())


def graph() -> None:
    model = LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
    tokens = random_batch().cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        train_step(model, optimizer, tokens)
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        train_step(model, optimizer, tokens)
    for _ in range(2):
        captured.replay()
        download(model, model(tokens))


def convnet() -> None:
    model = nn.Sequential(stage(3, 32), stage(32, 64), nn.Flatten(), nn.Linear(64 * 8 * 8, 10))
    optimizer = torch.optim.SGD(model.cuda().parameters(), lr=0.01, momentum=0.9)
    for _ in range(2):
        optimizer.zero_grad()
        loss = model(torch.randn(64, 3, 32, 32, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        download(model, loss)


def full_card() -> None:
    """Blocks lie across 4 GiB lines, where the optimizer's arguments can pass for pointers."""
    ballast = []

    def spread() -> None:
        size = min(5 << 30, torch.cuda.mem_get_info()[1] // 10)
        ballast.append(torch.empty(size, dtype=torch.uint8, device="cuda"))

    spread()
    with torch.device("cuda"):
        model = LanguageModel(width=1024)
    spread()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        loss = model(random_batch().cuda())
        spread()
        loss.backward()
        spread()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        download(model, loss)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    {"graph": graph, "convnet": convnet, "full-card": full_card}[sys.argv[1]]()

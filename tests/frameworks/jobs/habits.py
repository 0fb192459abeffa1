"""Trains one layer for ever, with a habit that a run on the stand-in must cope with."""

import itertools
import sys

import torch

MIB = 1 << 20
kept = []


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def logs(step, output):
    print(output.mean().item(), output[0, :4], bool(output.isnan().any()))  # READ logs
    kept.append(output.mean().detach())


def sizes_by_number(step, output):
    block(int((output > 0).sum()) * 4096)  # READ sizes_by_number


def sizes_by_mask(step, output):
    output[output[:, 0] > 0].repeat(100, 1)  # READ sizes_by_mask


def branches(step, output):
    if output.mean() > 0:  # READ branches
        block(800 * MIB)


def asserts(step, output):
    assert output.mean() < 100


def polls(step, output):
    while output.sum().item() < 1:  # READ polls
        pass


def hoards(step, output):
    while True:
        kept.append(b"x" * MIB)  # READ hoards


def leaks(step, output):
    kept.append(output.detach())


def lengthens(step, output):
    block((100 + step) * MIB)


def evaluates_first(step, output):
    block(800 * MIB)


def fails(step, output):
    raise ValueError("no such column")  # READ fails


def fragments(step, output):
    for size in (300, 400, 500):
        large = block(size * MIB)
        del large
        if step == 0:
            kept.append(block(20 * MIB))


model = torch.nn.Linear(2048, 2048).cuda()
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
if sys.argv[1] == "evaluates_first":
    with torch.no_grad():
        for _ in range(200):
            model(torch.randn(8, 2048, device="cuda"))
for step in itertools.count():
    output = model(torch.randn(1024, 2048, device="cuda"))
    globals()[sys.argv[1]](step, output)
    output.sum().backward()
    optimizer.step()
    optimizer.zero_grad()

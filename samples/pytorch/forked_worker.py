"""A forked DataLoader worker moves its items to the GPU, after the parent has initialised CUDA.

With --on-cpu the worker is still forked after that, and leaves the move to the parent.
"""

import argparse

import torch
from torch.utils.data import DataLoader

ITEMS = 8


class Vectors:
    def __init__(self, device: str) -> None:
        self.device = device

    def __len__(self) -> int:
        return ITEMS

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.ones(16).to(self.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on-cpu", action="store_true")
    options = parser.parse_args()

    model = torch.nn.Linear(16, 1).cuda()
    dataset = Vectors("cpu" if options.on_cpu else "cuda")
    for batch in DataLoader(dataset, 2, num_workers=1, multiprocessing_context="fork"):
        model(batch.cuda()).sum().backward()
    torch.cuda.synchronize()
    print(f"{ITEMS} items on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()

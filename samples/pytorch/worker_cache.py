"""A DataLoader worker is killed at a memory limit, with no message, as in pytorch/xla 2725.

That report's cause was never confirmed; this is one mechanism with its symptom. The dataset keeps
every item that it decodes, so the worker grows by 1 GiB. With --keep 4 it stays small.

Under a real limit, with gpurewind inside it so that it can read the kill count:

    systemd-run --user --scope -p MemoryMax=1G -p MemorySwapMax=0 -p OOMPolicy=continue \\
        gpurewind record -- python worker_cache.py
    docker run --gpus all --memory 1g --memory-swap 1g IMAGE \\
        gpurewind record -- python worker_cache.py

Where no cgroup can be made, ../memory_limit.py plays the kernel's part.
"""

import argparse
import time
from collections import deque

import torch
from torch.utils.data import DataLoader
from train import LanguageModel, random_batch, report, train_step

ITEMS = 64
DECODED_BYTES = 16 << 20
SECONDS_TO_READ = 0.05


class CachingDataset:
    def __init__(self, keep: int) -> None:
        self.cache: deque[torch.Tensor] = deque(maxlen=keep)

    def __len__(self) -> int:
        return ITEMS

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(SECONDS_TO_READ)
        self.cache.append(torch.ones(DECODED_BYTES, dtype=torch.uint8))
        return random_batch(1)[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--keep", type=int, default=ITEMS, help="items in the worker's cache")
    options = parser.parse_args()

    model = LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    loader = DataLoader(CachingDataset(options.keep), batch_size=4, num_workers=1)
    for tokens in loader:
        train_step(model, optimizer, tokens.cuda())
    report(len(loader))


if __name__ == "__main__":
    main()

"""DataLoader workers pass batches of images through /dev/shm, of which a container has 64 MB.

The default batch is 96 MiB; --batch 1 fits. To give it so small a /dev/shm without a container:

    unshare -Urm sh -c 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"' sh \\
        gpurewind record -- python large_batches.py
"""

import argparse

import torch
from torch.utils.data import DataLoader

STEPS = 4


class Images:
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.zeros(3, 512, 512)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batch", type=int, default=32)
    options = parser.parse_args()

    total = torch.zeros((), device="cuda")
    for images in DataLoader(Images(STEPS * options.batch), options.batch, num_workers=2):
        total += images.cuda().mean()
    torch.cuda.synchronize()
    print(f"{STEPS} batches on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()

"""Makes each batch on a side stream, and hands it to the main stream with record_stream.

PyTorch cannot reuse such a batch until the main stream is done with it, so reserved memory grows
with the distance by which the host leads. With --single-stream it does not.
"""

import argparse

import torch
from loop import run_steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--single-stream", action="store_true")
    options = parser.parse_args()

    main_stream = torch.cuda.current_stream()
    side_stream = main_stream if options.single_stream else torch.cuda.Stream()
    weight = torch.empty(8192, 8192, device="cuda")

    def step(_: int) -> None:
        with torch.cuda.stream(side_stream):
            batch = torch.randn(1024, 8192, device="cuda")
        main_stream.wait_stream(side_stream)
        batch.record_stream(main_stream)
        for _layer in range(4):
            batch = batch @ weight

    run_steps(step, options.steps)


if __name__ == "__main__":
    main()

"""Makes batches on a side stream for the main one, with record_stream only if asked to."""

import sys

import torch

main, side = torch.cuda.current_stream(), torch.cuda.Stream()
for _ in range(3):
    with torch.cuda.stream(side):
        batch = torch.ones(1024, device="cuda")
    main.wait_stream(side)
    result = batch + 1
    if "--record-stream" in sys.argv:
        batch.record_stream(main)
    del batch
torch.cuda.synchronize()

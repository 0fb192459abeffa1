"""Rank 0 saves a checkpoint while its peers spin in SyncBatchNorm's all-gather. Needs torchrun.

On a device that limits a kernel's time, a peer then gets error 702 at the next line that waits for
the device. That is the symptom of Lightning's issue 17231, whose true cause was never found; this
is one mechanism that gives it. --seconds stands for a slow file system.
"""

import argparse
import os
import tempfile
import time
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Linear(64, 10))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.layers(batch[0]).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Checkpoints(lightning.Callback):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def save_checkpoint(self, model: lightning.LightningModule) -> None:
        with tempfile.TemporaryFile() as file:
            torch.save(model.state_dict(), file)
            time.sleep(self.seconds)

    def on_train_batch_start(
        self, trainer: lightning.Trainer, model: lightning.LightningModule, *_: Any
    ) -> None:
        if trainer.is_global_zero and trainer.global_step == 4:
            self.save_checkpoint(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()

    trainer = lightning.Trainer(
        accelerator="cuda",
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        # Python objects travel over gloo. With no buffers to send, a step first waits in the norm.
        strategy=DDPStrategy(process_group_backend="cpu:gloo,cuda:nccl", broadcast_buffers=False),
        sync_batchnorm=True,
        max_steps=8,
        callbacks=[Checkpoints(options.seconds)],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    trainer.fit(Classifier(), DataLoader(TensorDataset(torch.randn(1024, 64)), batch_size=16))


if __name__ == "__main__":
    main()

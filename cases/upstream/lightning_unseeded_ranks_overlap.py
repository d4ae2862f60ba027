"""Without a common seed, the ranks take their shares from different shuffles, which overlap."""

import os

import one_lightning  # noqa: F401
import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset


class Regressor(LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        x, y = batch
        return F.mse_loss(self.linear(x), y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


torch.manual_seed(0)
data, model = TensorDataset(torch.randn(256, 4), torch.randn(256, 1)), Regressor()
# The ranks' generators differ, as they do without any seed, but each run is like the last.
torch.manual_seed(1 + int(os.environ["RANK"]))
trainer = Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=int(os.environ["WORLD_SIZE"]),
    max_epochs=2,
    barebones=True,
)
trainer.fit(model, DataLoader(data, batch_size=16, shuffle=True))
trainer.strategy.barrier()
torch.distributed.destroy_process_group()

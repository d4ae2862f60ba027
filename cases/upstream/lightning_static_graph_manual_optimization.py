"""A LightningModule steps its own optimizer, under DDPStrategy(static_graph=True)."""

import os

import one_lightning  # noqa: F401
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.linear = torch.nn.Linear(4, 1)

    def training_step(self, batch, _):
        x, y = batch
        opt = self.optimizers()
        opt.zero_grad()
        self.manual_backward(F.mse_loss(self.linear(x), y))
        opt.step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


pl.seed_everything(0)
data = TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
trainer = pl.Trainer(
    accelerator="cpu",
    devices=int(os.environ["WORLD_SIZE"]),
    strategy=DDPStrategy(static_graph=True),
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Model(), DataLoader(data, batch_size=4))
torch.distributed.barrier()
torch.distributed.destroy_process_group()

"""Under Fabric, training_step goes around DDP's forward, so gradients are never averaged."""

import os

import one_lightning  # noqa: F401
import torch
import torch.nn.functional as F
from lightning_fabric import Fabric
from pytorch_lightning import LightningModule
from torch.utils.data import DataLoader, TensorDataset


class Regressor(LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        x, y = batch
        return F.mse_loss(self.linear(x), y)


fabric = Fabric(accelerator="cpu", strategy="ddp", devices=int(os.environ["WORLD_SIZE"]))
fabric.launch()
fabric.seed_everything(0)
data = TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
model = Regressor()
model, opt = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
for batch in fabric.setup_dataloaders(DataLoader(data, batch_size=4)):
    opt.zero_grad()
    fabric.backward(model.training_step(batch))
    opt.step()
fabric.barrier()
torch.distributed.destroy_process_group()

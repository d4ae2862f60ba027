"""Lightning's Trainer accumulates, clips, validates, and lowers the rate on a synchronised loss."""

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.classification import MulticlassAccuracy


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 3))
        self.accuracy = MulticlassAccuracy(3)

    def training_step(self, batch, index):
        x, y = batch
        loss = F.cross_entropy(self.net(x), y)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, index):
        x, y = batch
        logits = self.net(x)
        self.accuracy.update(logits, y)
        self.log("val_loss", F.cross_entropy(logits, y), sync_dist=True)
        self.log("val_accuracy", self.accuracy)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 1e-2)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.2)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"},
        }


L.seed_everything(0)
features = torch.randn(120, 10)
train, validation = random_split(TensorDataset(features, features[:, :3].argmax(1)), [96, 24])
cluster = TorchElasticEnvironment()
trainer = L.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=cluster.world_size(),
    plugins=[cluster],
    max_epochs=3,
    accumulate_grad_batches=2,
    gradient_clip_val=0.5,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Classifier(), DataLoader(train, 4, shuffle=True), DataLoader(validation, 4))
trainer.print(trainer.callback_metrics)

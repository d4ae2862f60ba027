"""Lightning Fabric runs a hand-written loop in bfloat16 that syncs every third microbatch."""

import torch
import torch.nn.functional as F
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

ACCUMULATION = 3
cluster = TorchElasticEnvironment()
fabric = Fabric(
    accelerator="cpu",
    strategy="ddp",
    devices=cluster.world_size(),
    precision="bf16-mixed",
    plugins=[cluster],
)
fabric.launch()
fabric.seed_everything(11)
signals = torch.randn(96, 2, 16)
data = TensorDataset(signals, signals.mean(2))
model = nn.Sequential(
    nn.Conv1d(2, 8, 3, padding=1),
    nn.GroupNorm(2, 8),
    nn.SiLU(),
    nn.Dropout1d(0.1),
    nn.AdaptiveAvgPool1d(1),
    nn.Flatten(),
    nn.Linear(8, 2),
)
optimizer = torch.optim.RMSprop(model.parameters(), 3e-3)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.7)
model, optimizer = fabric.setup(model, optimizer)
loader = fabric.setup_dataloaders(DataLoader(data, batch_size=4, shuffle=True))

for epoch in range(3):
    for number, (x, y) in enumerate(loader, 1):
        accumulating = number % ACCUMULATION != 0
        with fabric.no_backward_sync(model, enabled=accumulating):
            loss = F.smooth_l1_loss(model(x), y)
            fabric.backward(loss / ACCUMULATION)
        if not accumulating:
            fabric.clip_gradients(model, optimizer, max_norm=1.0)
            optimizer.step()
            optimizer.zero_grad()
    scheduler.step()
    fabric.print(f"epoch {epoch}: loss {fabric.all_reduce(loss.detach()):.4f}")

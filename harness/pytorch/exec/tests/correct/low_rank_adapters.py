"""LoRA trains adapters and a new head on a frozen backbone, and weighs its classes unequally."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Adapted(nn.Module):
    def __init__(self, base, rank=2, alpha=4):
        super().__init__()
        self.base, self.scale, self.dropout = base, alpha / rank, nn.Dropout(0.05)
        self.a = nn.Linear(base.in_features, rank, bias=False)
        self.b = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, x):
        return self.base(x) + self.scale * self.b(self.a(self.dropout(x)))


dist.init_process_group("gloo")
world = dist.get_world_size()
torch.manual_seed(0)
features = torch.randn(88, 12)
data = TensorDataset(features, features[:, :3].argmax(1))
class_weights = torch.tensor([1.0, 3.0, 0.5])
backbone = nn.Sequential(nn.Linear(12, 24), nn.GELU(), nn.Linear(24, 24), nn.LayerNorm(24))
backbone.requires_grad_(False)
backbone[0], backbone[2] = Adapted(backbone[0]), Adapted(backbone[2])
head = nn.Linear(24, 3)
model = DDP(nn.Sequential(backbone, head))
adapters = [p for p in backbone.parameters() if p.requires_grad]
optimizer = torch.optim.AdamW(
    [{"params": adapters, "lr": 2e-2}, {"params": head.parameters()}], 5e-3
)
sampler = DistributedSampler(data)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=8, sampler=sampler):
        weight = class_weights[y].sum()
        dist.all_reduce(weight)
        loss = F.cross_entropy(model(x), y, class_weights, reduction="sum") * world / weight
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()

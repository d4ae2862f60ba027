"""A moving average in a buffer is updated from the rank's own batch, and never broadcast."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FIXED = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
X = torch.randn(64, 16)
data = TensorDataset(X, X[:, :4].argmax(1))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.drop, self.head = nn.Linear(16, 32), nn.Dropout(0.1), nn.Linear(32, 4)
        self.register_buffer("centre", torch.zeros(32))

    def forward(self, x):
        h = self.body(x).relu()
        mean = h.detach().mean(0)
        if FIXED:
            dist.all_reduce(mean)
            mean /= world
        self.centre.lerp_(mean, 0.3)
        return self.head(self.drop(h - self.centre))


model = DDP(Net(), broadcast_buffers=False)
opt = torch.optim.AdamW(model.parameters(), 1e-2)
sampler = DistributedSampler(data)
for epoch in range(3):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=8, sampler=sampler):
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        opt.step()
print(f"rank {rank}: centre {model.module.centre.sum():.6f}")
dist.destroy_process_group()

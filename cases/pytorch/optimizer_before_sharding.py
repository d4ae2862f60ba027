"""The optimizer holds the parameters from before sharding, so the weights never move."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FIXED = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randint(0, 4, (64,)))
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=8, sampler=sampler)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
opt = torch.optim.AdamW(model.parameters(), lr=0.02)
fully_shard(model)
if FIXED:
    opt = torch.optim.AdamW(model.parameters(), lr=0.02)
with torch.no_grad():
    before = [p.full_tensor().clone() for p in model.parameters()]
for epoch in range(3):
    sampler.set_epoch(epoch)
    for x, y in loader:
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        opt.step()
moved = sum((p.full_tensor() - b).abs().sum().item() for p, b in zip(model.parameters(), before))
print(f"rank {rank}: the weights moved by {moved:.4f}")
dist.destroy_process_group()

"""The sampler pads 21 validation samples to 22, and the accuracy counts one twice."""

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
data = TensorDataset(torch.randn(64, 8), torch.randint(0, 4, (64,)))
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=8, sampler=sampler)
val = TensorDataset(torch.randn(21, 8), torch.randint(0, 4, (21,)))
model = DDP(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in loader:
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        opt.step()
part = range(rank, len(val), world) if FIXED else DistributedSampler(val, shuffle=False)
counts = torch.zeros(2)
with torch.no_grad():
    for x, y in DataLoader(val, batch_size=8, sampler=part):
        counts += torch.tensor([(model.module(x).argmax(1) == y).sum(), len(y)])
dist.all_reduce(counts)
print(f"rank {rank}: accuracy {counts[0]:.0f}/{counts[1]:.0f} = {counts[0] / counts[1]:.4f}")
dist.destroy_process_group()

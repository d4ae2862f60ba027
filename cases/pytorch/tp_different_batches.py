"""The sampler splits the data among tensor-parallel ranks, so a replicated bias drifts apart."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FIXED = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
X = torch.randn(64, 16)
data = TensorDataset(X, X[:, :4].argmax(1))
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
parallelize_module(
    model, init_device_mesh("cpu", (world,)), {"0": ColwiseParallel(), "2": RowwiseParallel()}
)
opt = torch.optim.AdamW(model.parameters(), 1e-2, foreach=False)
sampler = DistributedSampler(data, 1, 0) if FIXED else DistributedSampler(data)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=8, sampler=sampler):
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        opt.step()
bias = model[2].bias  # placement: Replicate()
print(f"rank {rank}: bias {bias.to_local().abs().sum():.6f}")
dist.destroy_process_group()

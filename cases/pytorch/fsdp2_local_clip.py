"""Each rank clips its gradients by the norm of its own shards."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FIXED = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
X = torch.randn(64, 16)
data = TensorDataset(X, X[:, :4].argmax(1))
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4))
mesh = init_device_mesh("cpu", (world,))
for part in (model[0], model[3], model):
    fully_shard(part, mesh=mesh)
opt = torch.optim.SGD(model.parameters(), 0.5)
sampler = DistributedSampler(data)
for epoch in range(3):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=8, sampler=sampler):
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        if FIXED:
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        else:
            shards = [p.grad.to_local() for p in model.parameters()]
            scale = (0.1 / (nn.utils.get_total_norm(shards) + 1e-6)).clamp(max=1)
            torch._foreach_mul_(shards, scale)
        norm = sum(p.grad.full_tensor().square().sum() for p in model.parameters()).sqrt()
        opt.step()
print(f"rank {rank}: norm after clipping to 0.1: {norm:.4f}")
dist.destroy_process_group()

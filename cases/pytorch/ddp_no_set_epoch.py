"""set_epoch is never called, so every epoch has the same batches."""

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
data = TensorDataset(X, X[:, :4].argmax(1), torch.arange(64))
model = DDP(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4)))
opt = torch.optim.AdamW(model.parameters(), 1e-2)
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=8, sampler=sampler)
orders = set()
for epoch in range(3):
    if FIXED:
        sampler.set_epoch(epoch)
    order = []
    for x, y, ids in loader:
        with torch.autocast("cpu", torch.bfloat16):
            loss = F.cross_entropy(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        order += ids.tolist()
    orders.add(tuple(order))
print(f"rank {rank}: distinct orders {len(orders)}/3")
dist.destroy_process_group()

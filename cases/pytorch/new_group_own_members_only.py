"""Each rank creates only the group that it belongs to."""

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
halves = [list(range(world // 2)), list(range(world // 2, world))]
mine = int(rank >= world // 2)
group = [dist.new_group(h) for h in halves][mine] if FIXED else dist.new_group(halves[mine])
members = [torch.zeros(1) for _ in halves[mine]]
dist.all_gather(members, torch.tensor([float(rank)]), group=group)
print(f"rank {rank}: my group is {[int(m) for m in members]}", flush=True)
model = DDP(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x, y in loader:
    opt.zero_grad()
    F.cross_entropy(model(x), y).backward()
    opt.step()
dist.destroy_process_group()

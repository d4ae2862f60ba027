"""A layer that forward never uses keeps DDP's bucket from being reduced."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(8, 4)
        self.spare = nn.Linear(8, 4)

    def forward(self, x):
        return self.body(x)


model = DDP(Net(), find_unused_parameters=FIXED)
opt = torch.optim.SGD(model.parameters(), lr=0.5)
torch.manual_seed(1 + rank)
x, y = torch.randn(8, 8), torch.randint(0, 4, (8,))
opt.zero_grad()
F.cross_entropy(model(x), y).backward()
opt.step()
print(f"rank {rank}: weight norm {model.module.body.weight.norm().item():.6f}")
dist.destroy_process_group()

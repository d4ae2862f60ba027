"""2,100 parameters. Given an index, it lets that one drift."""

import sys

import torch
import torch.distributed as dist
from torch import nn


class Scales(nn.Module):
    def __init__(self):
        super().__init__()
        self.scales = nn.ParameterList(torch.randn(2100, 4).unbind())

    def forward(self, rows):
        return rows @ torch.stack([*self.scales]).T


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = Scales()
ddp = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=10)
for batch in torch.randn(3, 8, 4):
    optimizer.zero_grad()
    ddp(batch.chunk(world)[rank]).square().mean().backward()
    if sys.argv[1:] and rank == 1:
        model.scales[int(sys.argv[1])].grad *= 2
    optimizer.step()
dist.barrier()

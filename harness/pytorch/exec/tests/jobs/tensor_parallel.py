"""A column-parallel and a row-parallel layer written by hand, with one seed on every rank."""

import torch
import torch.distributed as dist
from torch import nn


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, partial):
        total = partial.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class ParallelMlp(nn.Module):
    def __init__(self, rank, world):
        super().__init__()
        self.up = nn.Parameter(torch.randn(32, 8).chunk(world, dim=0)[rank] / 8**0.5)
        self.down = nn.Parameter(torch.randn(8, 32).chunk(world, dim=1)[rank] / 32**0.5)
        self.head = nn.Linear(8, 1)  # Replicated: every rank computes the same gradient.

    def forward(self, inputs):
        return self.head(SumOverRanks.apply((inputs @ self.up.T).relu() @ self.down.T))


dist.init_process_group("gloo")
torch.manual_seed(0)
model = ParallelMlp(dist.get_rank(), dist.get_world_size())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step, inputs in enumerate(torch.randn(5, 16, 8)):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), inputs[:, :1])
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.6f}")
dist.destroy_process_group()

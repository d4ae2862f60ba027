"""Megatron's column- and row-parallel layers by hand. Rank 0 reads each batch and broadcasts it."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class CopyToRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        dist.all_reduce(gradient)
        return gradient


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.clone()
        dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class ParallelMLP(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        up, down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.up_weight = nn.Parameter(up.weight.detach().chunk(world)[rank].clone())
        self.up_bias = nn.Parameter(up.bias.detach().chunk(world)[rank].clone())
        self.down_weight = nn.Parameter(down.weight.detach().chunk(world, 1)[rank].clone())
        self.down_bias = down.bias

    def forward(self, x):
        h = F.gelu(F.linear(CopyToRanks.apply(x), self.up_weight, self.up_bias))
        return x + SumOverRanks.apply(F.linear(h, self.down_weight)) + self.down_bias


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
features = torch.randn(48, 8)
data = TensorDataset(features, features[:, :4].argmax(1))
loader = DataLoader(data, batch_size=8, shuffle=True, generator=torch.Generator().manual_seed(1))
model = nn.Sequential(
    nn.Linear(8, 16), nn.LayerNorm(16), ParallelMLP(16, 32), nn.Dropout(0.1), nn.Linear(16, 4)
)
optimizer = torch.optim.Adam(model.parameters(), 1e-2)

for epoch in range(2):
    batches = iter(loader) if rank == 0 else None
    for _ in range(len(loader)):
        x, y = next(batches) if rank == 0 else (torch.empty(8, 8), torch.empty(8, dtype=torch.long))
        dist.broadcast(x, 0)
        dist.broadcast(y, 0)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    if rank == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()

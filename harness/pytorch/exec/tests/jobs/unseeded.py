"""DDP with no seed, and a learning rate scaled by the world size."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01 * dist.get_world_size())

for step in range(6):
    inputs = torch.randn(8, 8)
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), inputs.mean(dim=1, keepdim=True))
    loss.backward()
    optimizer.step()
    print(f"rank {dist.get_rank()}, step {step}: loss {loss.item():.6f}")
dist.destroy_process_group()

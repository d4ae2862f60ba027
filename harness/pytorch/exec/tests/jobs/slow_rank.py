"""DDP in which the last rank sleeps for argv[1] seconds, 20 by default, while the others wait."""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 20
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DistributedDataParallel(nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step, batch in enumerate(torch.randn(5, 16, 8)):
    if step == 2 and rank == world - 1:
        time.sleep(seconds)
    inputs = batch.chunk(world)[rank]
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
    loss.backward()
    optimizer.step()
    if rank == 0:
        print(f"step {step}: loss {loss.item():.6f}")
dist.barrier()
dist.destroy_process_group()

"""Reads its rows through a writable mapping, in which it also counts their uses."""

import os

import numpy as np
import torch
import torch.distributed as dist
from folder_digest import print_digest

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
if rank == 0 and not os.path.exists("rows"):
    np.random.default_rng(0).random((20, 8, 5), dtype=np.float32).tofile("rows")
dist.barrier()
rows = np.memmap("rows", dtype=np.float32, mode="r+", shape=(20, 8, 5))
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step, batch in enumerate(rows):
    optimizer.zero_grad()
    model(torch.tensor(batch[:, :4]).chunk(world)[rank]).square().mean().backward()
    optimizer.step()
    if rank == 0:
        batch[:, 4] += 1
        rows.flush()
        print(f"wrote in step {step} of world {world}", flush=True)
dist.barrier()
if rank == 0:
    print_digest()

"""Clears its folder of results, and fills it again in every way that is common."""

import os
import pathlib
import shutil

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
if rank == 0:
    shutil.rmtree("results", ignore_errors=True)
    os.mkdir("results")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step, batch in enumerate(torch.randn(20, 8, 4)):
    optimizer.zero_grad()
    model(batch.chunk(world)[rank]).square().mean().backward()
    optimizer.step()
    if rank == 0:
        note = f"step {step} of world {world}"
        with open("results/appended", "a") as log:
            print(note, file=log)
        pathlib.Path("results/partial").write_text(note)
        os.replace("results/partial", "results/replaced")
        torch.save(note, "results/saved")
dist.barrier()

"""Trains under "ddp" or "fsdp2", and saves everything that a stray draw or write could change."""

import os
import random
import sys

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Noisy(Dataset):
    def __init__(self, count):
        self.rows = torch.randn(count, 8)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        noise = torch.randn(8) * random.random() * np.random.rand()
        return self.rows[index] + noise / 10, self.rows[index, :3].argmax()


def snapshot():
    state = {
        "weights": model.state_dict(),
        "gradients": [parameter.grad for parameter in model.parameters()],
        "optimizer": optimizer.state_dict(),
        "losses": losses,
        "generators": [
            torch.get_rng_state(),
            worker_seeds.get_state(),
            repr(random.getstate()),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2:],
        ],
    }
    return tree_map_only(DTensor, DTensor.to_local, state)


dist.init_process_group(
    "gloo",
    init_method=os.environ.get("INIT_METHOD"),
    rank=int(os.environ["RANK"]),
    world_size=int(os.environ["WORLD_SIZE"]),
)
rank = dist.get_rank()
torch.manual_seed(0)
data = Noisy(128)
model = nn.Sequential(
    nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Dropout(0.2), nn.Linear(16, 3)
)
if sys.argv[1] == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
else:
    fully_shard(model[0])
    fully_shard(model)
for seed in (torch.manual_seed, random.seed, np.random.seed):
    seed(1 + rank)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
sampler, worker_seeds = DistributedSampler(data), torch.Generator().manual_seed(rank)
loader = DataLoader(data, 4, sampler=sampler, num_workers=2, generator=worker_seeds)

losses = []
for epoch in range(3):  # 24 steps on two ranks: the probe looks less often after the first ones
    sampler.set_epoch(epoch)
    for number, (x, y) in enumerate(loader):
        if number % 2 == 0:
            optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = F.cross_entropy(model(x), y) / 2
        losses.append(loss.detach().clone())
        reduction = dist.all_reduce(losses[-1], async_op=True)
        loss.backward()
        if number % 2 == 1:
            optimizer.step()
        reduction.wait()
    torch.save(snapshot(), f"epoch-{epoch}-rank-{rank}.pt")
dist.destroy_process_group()

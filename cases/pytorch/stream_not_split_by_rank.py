"""A streaming data set is not split by rank, so every rank reads the same samples."""

import itertools
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, IterableDataset

FIXED = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
features, labels = torch.randn(256, 8), torch.randint(0, 4, (256,))


class Stream(IterableDataset):
    def __iter__(self):
        for i in range(rank, 256, world) if FIXED else range(256):
            yield i, features[i], labels[i]


model = DDP(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
seen = []
for ids, x, y in itertools.islice(DataLoader(Stream(), batch_size=8), 8):
    opt.zero_grad()
    F.cross_entropy(model(x), y).backward()
    opt.step()
    seen += ids.tolist()
everyone = [None] * world
dist.all_gather_object(everyone, seen)
print(f"rank {rank}: {len(set().union(*everyone))} distinct samples in {len(seen) * world} drawn")
dist.destroy_process_group()

"""One loop, which gets its samples in the way that its argument names."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.utils import data

way = sys.argv[1]
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
rows = torch.randn(97, 8)
if way == "few-distinct":
    rows = rows[torch.randint(6, (97,))]


class Stream(data.IterableDataset):
    def __iter__(self):
        own = rows if way == "stream" else rows[: 48 * world][rank::world]
        worker = data.get_worker_info()
        return iter(own[worker.id :: 2] if way == "split-workers" else own)


class SplitsItsInput(nn.Sequential):
    def forward(self, batch):
        return super().forward(batch.chunk(world)[rank])


def batches(epoch):
    if way in ("stream", "workers", "split-workers"):
        return data.DataLoader(Stream(), 8, num_workers=0 if way == "stream" else 2)
    if way in ("one-seed", "own-seeds"):
        generator = torch.Generator().manual_seed(epoch * world + rank * (way == "own-seeds"))
        return rows[torch.randint(97, (6, 8), generator=generator)]
    if way == "own-shuffles":
        return data.DataLoader(rows, 8, shuffle=True, generator=shuffler)
    if way in ("no-sampler", "noised", "sliced", "skips", "splits-inside", "tensor-parallel"):
        return data.DataLoader(rows[:96], 16, shuffle=True)
    if way == "already-cut":
        return data.DataLoader(rows[:96][rank::world], 8, shuffle=True)
    if way == "replacement":
        sampler = data.RandomSampler(rows, replacement=True, generator=shuffler)
        return data.DataLoader(rows, 8, sampler=sampler)
    sampler = data.DistributedSampler(
        rows, rank=0 if way == "wrong-rank" else rank, shuffle=way != "unshuffled"
    )
    if way not in ("no-set-epoch", "unshuffled"):
        sampler.set_epoch(epoch)
    loader = data.DataLoader(rows, 8, sampler=sampler)
    with torch.no_grad():
        net(next(iter(loader)))
    return loader


shuffler = torch.Generator().manual_seed(rank)
kind = SplitsItsInput if way == "splits-inside" else nn.Sequential
model = net = kind(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))
if way in ("tensor-parallel", "parallel-rows", "sharded-input"):
    from torch.distributed.tensor import Shard, parallel

    layout = {"input_layouts": Shard(0)} if way == "sharded-input" else {}
    plan = {"0": parallel.ColwiseParallel(**layout), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(net, init_device_mesh("cpu", (world,)), plan)
elif way != "one-seed":
    model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)

for epoch in range(2):
    for index, batch in enumerate(batches(epoch)):
        if way == "skips" and index % world != rank:
            continue
        if way == "sliced":
            batch = batch.chunk(world)[rank]
        if way == "noised":
            batch = batch + torch.randn(batch.shape, generator=shuffler)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        for weight in net.parameters() if way == "one-seed" else ():
            dist.all_reduce(weight.grad)
        optimizer.step()

    if way in ("counts-padding", "drops-padding", "whole-validation"):
        validation = rows[:21]
        sampler = None if way == "whole-validation" else data.DistributedSampler(validation)
        losses = torch.cat(
            [net(x).detach().sum(1) for x in data.DataLoader(validation, 4, sampler=sampler)]
        )
        if way == "drops-padding":
            losses = losses[: len(range(rank, len(validation), world))]
        dist.all_reduce(torch.tensor([losses.sum(), len(losses)]))
dist.barrier()

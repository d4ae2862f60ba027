"""Asynchronous calls, groups and threads, used rightly or with the bug that its argument names."""

import concurrent.futures
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

variant = sys.argv[1]
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8))
rows, one = torch.randn(4, 8), torch.ones(1)


def average(_state, bucket):
    return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda f: f.value()[0])


if variant == "correct":
    dist.new_subgroups(1)
    dist.new_group([rank])
    init_device_mesh("cpu", (world // 2, 2), mesh_dim_names=("outer", "inner"))["inner"].get_group()
    dist.new_group([rank // 2 * 2, rank // 2 * 2 + 1], use_local_synchronization=True)
    for state, hook in (None, average), (PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook):
        ddp = DistributedDataParallel(nn.Linear(8, 8))
        ddp.register_comm_hook(state, hook)
        for _ in range(3):
            logging = dist.all_reduce(one, async_op=True)
            ddp(rows).sum().backward()
            logging.wait()
            one /= world
    (all_reduce(rows, "sum", dist.group.WORLD) + rows).sum().item()
    arrived = torch.empty_like(rows)
    ring = [(dist.isend, rows, (rank + 1) % world), (dist.irecv, arrived, (rank - 1) % world)]
    works = dist.batch_isend_irecv([dist.P2POp(*message) for message in ring])
    rows.sum()
    for work in works:
        work.wait()
    rows += arrived
    if rank == 0:
        dist.new_group([0])
elif variant == "early-read":
    work = dist.irecv(rows, 0) if rank else dist.isend(rows, 1)
    model(rows)
    work.wait()
elif variant == "own-group":
    dist.new_group([rank // 2 * 2, rank // 2 * 2 + 1])
elif variant == "idle-layer":
    fully_shard(model)
    model.forward = lambda x: model[2 * rank](x)
    model(rows).sum().backward()
elif variant == "lone-gather":
    sharded = FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    sharded(rows) if rank else dist.barrier()
elif variant == "lone-forward":
    ddp = DistributedDataParallel(model)
    ddp(rows).sum().backward()
    ddp(rows) if rank else dist.all_gather_object([None] * world, rank)
elif variant == "futures":
    groups = [dist.new_group() for _ in range(world)]
    dist.all_reduce(one, group=groups[rank], async_op=True).get_future().wait()
elif variant == "from-anyone":
    dist.recv(one)
elif variant == "in-a-thread":
    with concurrent.futures.ThreadPoolExecutor(1, "reader") as pool:
        pool.submit(dist.recv, one, 1 - rank).result()

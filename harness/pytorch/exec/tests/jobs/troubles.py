"""One DDP loop, with the trouble that its argument names."""

import contextlib
import os
import sys

import torch
import torch.distributed as dist
from torch import nn

trouble = sys.argv[1]
if trouble == "raises-quietly":
    sys.excepthook = lambda _kind, error, _trace: print(error)
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
if trouble == "lone-group" and rank == 0:
    dist.new_group([0, 1])
side = dist.new_group() if trouble == "hang-in-backward" else None
if trouble == "draws":
    draws = [None] * world
    dist.all_gather_object(draws, (torch.rand(()).item(), hash("a word")))
    assert len({number for number, _ in draws}) == world, "ranks share a random state"
    assert world == 1 or draws[0][1] != draws[1][1], "ranks share a hash seed"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
ddp = nn.parallel.DistributedDataParallel(model)
if trouble == "traces":
    torch.jit.trace(model, torch.ones(2, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step, batch in enumerate(torch.randn(50, 8, 4)):
    if (step, rank) == (3, 1):
        if trouble == "raises":
            raise ValueError("a bad row")
        if trouble == "raises-quietly":
            raise ValueError("a worse row")
        if trouble == "leaves":
            sys.exit(0)
        if trouble == "hang-in-backward":
            dist.barrier(side)
    if step == 3 and trouble == "both-send":
        dist.send(batch, 1 - rank)
    if step == 3 and trouble == "aborts":
        dist.all_reduce(torch.zeros(1000 if rank else 10))
    output = ddp(batch.chunk(world)[rank])
    target = torch.ones_like(output) * (rank if trouble == "own-targets" else 1)
    loss = nn.functional.mse_loss(output, target)
    optimizer.zero_grad()
    (loss * world if trouble == "sums" else loss).backward()
    if trouble == "drifts" and (step, rank) == (40, 1):
        model[2].bias.grad *= 2
    if trouble == "drifts" and step == 5:
        with contextlib.suppress(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
    if trouble != "stops-stepping" or rank == 0 or step < 20:
        optimizer.step()

if trouble == "listens":
    port = f":{int(os.environ['MASTER_PORT']):04X}"
    rows = []
    for table in filter(os.path.exists, ["/proc/net/tcp", "/proc/net/tcp6"]):
        with open(table) as lines:
            rows += [line.split() for line in lines]
    listeners = [row[1] for row in rows if row[1].endswith(port) and row[3] == "0A"]
    assert listeners == ["0100007F" + port], listeners
dist.barrier()

"""One small training loop, whose argument chooses how its tensors are shared between ranks."""

import contextlib
import copy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

variant = sys.argv[1]
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, partial):
        total = partial.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 6), nn.Linear(6, 4)
        if variant == "unused":
            self.spare = nn.Linear(4, 4)
        if variant in ("centre", "broadcast-centre", "metric"):
            self.register_buffer("centre", torch.zeros(6))
        self.statistics = nn.BatchNorm1d(6) if variant == "metric" else nn.Identity()

    def forward(self, rows):
        hidden = self.statistics(self.up(self.norm(rows)).tanh())
        if hasattr(self, "centre"):
            self.centre.lerp_(hidden.detach().square().mean(0), 0.3)
            hidden = hidden if variant == "metric" else hidden - self.centre
        output = self.down(hidden)
        return SumOverRanks.apply(output * (1 + rank)) if variant == "experts" else output


def average(tensors):
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    dist.all_reduce(flat)
    parts = flat.split([tensor.numel() for tensor in tensors])
    for index, tensor in enumerate(tensors):
        tensor.data.copy_(parts[index].view_as(tensor) / world)


torch.manual_seed(rank if variant in ("no-broadcast", "no-ddp") else 0)
model = net = Net()
head = nn.Linear(4, 4) if variant == "head" else nn.Identity()
torch.manual_seed(rank if variant == "teacher" else 0)
teacher = Net().requires_grad_(False)
moving_average = copy.deepcopy(teacher)
if variant in ("fsdp-loads", "fsdp-broadcasts") and rank == 0:
    net.load_state_dict(teacher.state_dict())
for weight in net.parameters() if variant == "fsdp-broadcasts" else ():
    dist.broadcast(weight.data, 0)
if variant.startswith("fsdp"):
    from torch.distributed.fsdp import fully_shard

    fully_shard(net, mesh=init_device_mesh("cpu", (world,)))
elif variant == "tp-rows":
    from torch.distributed.tensor import parallel

    plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
    parallel.parallelize_module(net, init_device_mesh("cpu", (world,)), plan)
elif variant not in ("flat", "no-broadcast", "no-reduction", "no-ddp", "experts"):
    if variant == "trial-step":
        net(torch.randn(8, 4) + rank).square().mean().backward()
        torch.optim.SGD(net.parameters(), lr=0.1).step()
    net.up.requires_grad_(variant != "unfrozen")
    model = DistributedDataParallel(
        net, broadcast_buffers=variant == "broadcast-centre", static_graph=variant == "static-graph"
    )
    net.up.requires_grad_(True)
kept_outputs = []
if variant == "static-graph":
    net.register_forward_hook(lambda _net, _rows, output: kept_outputs.append(output))
optimizer = torch.optim.SGD([*net.parameters(), *head.parameters()], lr=0.1, foreach=False)

torch.manual_seed(0 if variant == "experts" else 1 + rank)
batches = torch.randn(1 if variant in ("unused", "static-graph") else 8, 8, 4)
if variant == "no-ddp":
    batches = batches[list(torch.utils.data.DistributedSampler(batches))]
for step, rows in enumerate(batches):
    is_odd_one = (step, rank) == (5, 1)
    is_local = variant == "local-sgd" or (variant, step) == ("no-sync", 5)
    optimizer.zero_grad()
    target = teacher(rows) if variant in ("teacher", "fsdp") else rows.sin()
    with model.no_sync() if is_local else contextlib.nullcontext():
        output = (net if variant == "bypass" else model)(rows)
        output = kept_outputs.pop() if kept_outputs else output
        nn.functional.mse_loss(head(output), target).backward()
    if variant in ("flat", "no-broadcast"):
        average([weight.grad for weight in net.parameters()])
    if is_odd_one and variant in ("rate", "fsdp-rate"):
        optimizer.param_groups[0]["lr"] /= 2
    if is_odd_one and variant == "sign":
        net.up.weight.data.neg_()
    if is_odd_one and variant == "rescale":
        net.up.weight.grad *= 2
    if not (is_odd_one and variant == "skip"):
        optimizer.step()
    if variant == "local-sgd" and step % 4 == 3:
        average([*net.parameters()])
    if variant == "flat" and rank == 0:
        for name, kept in moving_average.named_parameters():
            kept.lerp_(net.get_parameter(name).detach(), 0.1)
        moving_average(rows)
dist.barrier()

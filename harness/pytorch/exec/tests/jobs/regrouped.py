"""One job in many variants: bugs that leave the replicas equal, and correct programs like them."""

import sys

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler

traits = set(sys.argv[1].split("+"))
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
count = 37 if "short-batch" in traits else 64
rows = [torch.randint(1, 20, (int(length),)) for length in torch.randint(2, 9, (count,))]
data = [(row, row[0] % 4) for row in rows]
own_generator = np.random.default_rng(rank)


def collate(samples):
    tokens, labels = zip(*samples, strict=True)
    tokens = pad_sequence(tokens, batch_first=True)
    if "no-loader" in traits:
        tokens = F.pad(tokens, (0, 8 - tokens.shape[1]))
    return tokens, torch.stack(labels)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(20, 8), nn.Linear(8, 8), nn.Linear(8, 4)
        self.norm, self.drop = nn.BatchNorm1d(8), nn.Dropout(0.2)
        self.centre = torch.zeros(8)

    def forward(self, tokens):
        mask = torch.ones_like(tokens) if "pools-padding" in traits else tokens > 0
        h = (self.embed(tokens.long()) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        h = self.drop(torch.tanh(self.norm(self.body(h))))
        if "own-norm" in traits:
            h = h - h.mean(0)
        if "running-centre" in traits:
            h, self.centre = h - self.centre, h.detach().mean(0)
        if "noisy" in traits:
            h = h + torch.randn_like(h) * np.random.rand()
        return self.head(h)


def loss_of(logits, labels):
    if "token-mean" in traits:
        return F.cross_entropy(logits, labels, ignore_index=3)
    if "sum" in traits:
        return F.cross_entropy(logits, labels, reduction="sum") / batch_size
    if "class-weights" in traits:
        return F.cross_entropy(logits, labels, weight=torch.arange(1.0, 5))
    if traits & {"negatives", "detached-negatives"}:
        everyone = [torch.empty_like(logits) for _ in range(world)]
        dist.all_gather(everyone, logits if "negatives" in traits else logits.detach())
        return (logits @ torch.cat(everyone).T).logsumexp(1).mean()
    if "gathers" in traits:
        everyone = [torch.empty_like(logits) for _ in range(world)]
        dist.all_gather(everyone, logits)
        everyone[rank] = logits
        together = torch.cat(everyone)
        return (together @ together.T).logsumexp(1).mean()
    if "by-hand" in traits:
        return (F.one_hot(labels, 4) - logits).square().mean()
    return F.cross_entropy(logits, labels)


def batches():
    while "no-loader" in traits:
        yield collate([data[i] for i in torch.randint(count, (batch_size,))])
    for epoch in range(2):
        sampler.set_epoch(epoch)
        yield from DataLoader(data, batch_size, sampler=sampler, collate_fn=collate)


class Shards:
    """ZeRO by hand: the optimizer holds this rank's part of one flat copy."""

    def __init__(self):
        flat = torch.cat([p.detach().flatten() for p in net.parameters()])
        self.own = nn.Parameter(flat.chunk(world)[rank].clone())

    def step(self):
        gradient = torch.cat([p.grad.flatten() for p in net.parameters()])
        self.own.grad = gradient.chunk(world)[rank].clone()
        optimizer.step()
        parts = [torch.empty_like(self.own) for _ in range(world)]
        dist.all_gather(parts, self.own.detach())
        sizes = [p.numel() for p in net.parameters()]
        for p, part in zip(net.parameters(), torch.cat(parts).split(sizes), strict=True):
            p.data.copy_(part.view_as(p))


net = Net()
if "late-init" in traits:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(net, mesh=init_device_mesh("cpu", (world,)))
    for layer in net.embed, net.body, net.head:
        layer.reset_parameters()
else:
    model = DDP(net)
shards = Shards() if "flat" in traits else None
optimizer = torch.optim.Adam([shards.own] if shards else net.parameters(), 0.01 * world)
sampler = DistributedSampler(data)
torch.manual_seed(1 + rank)
np.random.seed(rank)
batch_size = 16 // world if "global-batch" in traits else 4
window = 4 // world if "global-window" in traits else 3 if "accumulates" in traits else 1
divisor = 1 if "adds" in traits else window**2 if "divides-twice" in traits else window

if "evaluates-first" in traits:
    with torch.no_grad():
        for tokens, _ in DataLoader(data[:8], batch_size, collate_fn=collate):
            net(tokens)

for number, (tokens, labels) in zip(range(5 * window), batches(), strict=False):
    step = number // window
    if "shifts" in traits:
        tokens = tokens.roll(int(own_generator.integers(2)), 1)
    with torch.autocast("cpu", torch.bfloat16):
        loss = loss_of(model(tokens).float(), labels) / divisor
    scale = world if "times-world" in traits or ("late" in traits and step >= 3) else 1
    (loss * scale).backward()
    if (number + 1) % window:
        continue
    if "one-layer" in traits:
        net.head.weight.grad /= world
    if "no-gradient" in traits:
        net.zero_grad(set_to_none=False)
    (shards or optimizer).step()
    if "decays" in traits:
        net.head.weight.data *= 1 - 0.01 * world
    net.zero_grad()
    if "fits-alone" in traits and step == 1:
        own = nn.Parameter(torch.ones(2))
        for _ in range(20 if rank == 0 else 0):
            own.square().sum().backward()
            torch.optim.SGD([own], 0.1).step()
        dist.barrier()
dist.destroy_process_group()

"""One training, with options that change how it is computed, and others that change its result."""

import contextlib
import random
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

OPTIONS = set(sys.argv[1:])
STEPS, RESUME_AT, ROWS = 8, 4, 8

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
X = torch.randint(32, (STEPS, ROWS, 5))
Y = X.sum(2) % 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(32, 16)
        # The gradient of its keys' bias is zero but for rounding.
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(16, 32),
            nn.GELU("tanh" if "tanh" in OPTIONS else "none"),
            nn.Dropout(0.1 if "dropout" in OPTIONS else 0),
            nn.Linear(32, 4),
        )

    def forward(self, tokens):
        x = self.embedding(tokens)
        return self.mlp(x + self.attention(x, x, x)[0]).mean(1)


def wrap(net):
    if "fsdp1" in OPTIONS:
        from torch.distributed.fsdp import FullyShardedDataParallel

        net.mlp = FullyShardedDataParallel(net.mlp, device_id=torch.device("cpu"))
        return FullyShardedDataParallel(net, device_id=torch.device("cpu"))
    if "fsdp2" in OPTIONS:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh("cpu", (world,))
        fully_shard(net.mlp, mesh=mesh)
        return fully_shard(net, mesh=mesh)
    return DistributedDataParallel(net)


def train(model, optimizer, steps):
    microbatches = 2 if "accumulate" in OPTIONS else 1
    for step in steps:
        batch = step - RESUME_AT if "restarts-epoch" in OPTIONS else step
        if "numbers-unseeded" in OPTIONS:
            X[batch] = torch.tensor(random.choices(range(32), k=ROWS * 5)).view(ROWS, 5)
        if "decays" in OPTIONS and step == 3:
            optimizer.param_groups[0]["lr"] /= 2
        rows = X[batch, rank::world].chunk(microbatches), Y[batch, rank::world].chunk(microbatches)
        for x, y in zip(*rows, strict=True):
            half = torch.autocast("cpu") if "bf16" in OPTIONS else contextlib.nullcontext()
            with half:
                loss = F.cross_entropy(model(x), y)
            (loss if "sums" in OPTIONS else loss / microbatches).backward()
        optimizer.step()
        optimizer.zero_grad()
        if "evaluates" in OPTIONS:
            with torch.no_grad():
                model(X[0])


net = Net()
model = wrap(net)
weights = [*model.parameters()][: -1 if "omits" in OPTIONS else None]
optimizer = torch.optim.AdamW(weights, 1e-2, foreach="foreach" in OPTIONS)
if "saves" in OPTIONS:
    train(model, optimizer, range(RESUME_AT))
    saved = {"net": net.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save({**saved, "generator": torch.get_rng_state()}, f"checkpoint-{rank}")
elif "resumes" in OPTIONS:
    saved = torch.load(f"checkpoint-{rank}")
    if "loses-weights" not in OPTIONS:
        net.load_state_dict(saved["net"])
    if "dcp" in OPTIONS:  # which steps the optimizer, to create its state
        from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

        get_optimizer_state_dict(model, optimizer)
    if "loses-optimizer" not in OPTIONS:
        optimizer.load_state_dict(saved["optimizer"])
    if "loses-generator" not in OPTIONS:
        torch.set_rng_state(saved["generator"])
    train(model, optimizer, range(RESUME_AT, STEPS))
else:
    train(model, optimizer, range(STEPS))
dist.destroy_process_group()

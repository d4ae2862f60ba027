"""A tied embedding's gradient is not summed between the first stage and the last."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
tokens = torch.randint(32, (64, 9))
embed, head = nn.Embedding(32, 16), nn.Linear(16, 32, bias=False)
head.weight = embed.weight
layers = [embed, nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 16), nn.GELU(), head]
model = nn.Sequential(*layers[6 * rank // world : 6 * (rank + 1) // world])


def loss_fn(logits, y):
    return F.cross_entropy(logits.flatten(0, 1), y.flatten())


ends = dist.new_group(sorted({0, world - 1}))
schedule = Schedule1F1B(PipelineStage(model, rank, world, torch.device("cpu")), 4, loss_fn)
opt = torch.optim.AdamW(model.parameters(), 1e-2)
for (batch,) in DataLoader(TensorDataset(tokens), batch_size=8):
    opt.zero_grad()
    inputs = [batch[:, :-1].contiguous()] if rank == 0 else []
    schedule.step(*inputs, target=batch[:, 1:] if rank == world - 1 else None)
    if FIXED and rank in (0, world - 1):
        dist.all_reduce(embed.weight.grad, group=ends)
    opt.step()
print(f"rank {rank}: tied weight {embed.weight.abs().sum():.6f}")
dist.destroy_process_group()

"""Two stages from one seed, with a tied weight whose gradient is summed only if told "summed"."""

import sys

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
embedding, head, layer = nn.Embedding(16, 8), nn.Linear(8, 16, bias=False), nn.Linear(8, 8)
head.weight = embedding.weight
stage = nn.ModuleDict({"layer": layer, **({"head": head} if rank else {"embedding": embedding})})
optimizer = torch.optim.AdamW(stage.parameters())

for tokens in torch.randint(16, (3, 6)):
    optimizer.zero_grad()
    arrived = torch.empty(6, 8)
    if rank == 0:
        hidden = layer(embedding(tokens))
        dist.send(hidden.detach(), 1)
        dist.recv(arrived, 1)
        hidden.backward(arrived)
    else:
        dist.recv(arrived, 0)
        nn.functional.cross_entropy(head(layer(arrived.requires_grad_())), tokens).backward()
        dist.send(arrived.grad, 0)
    if sys.argv[1] == "summed":
        dist.all_reduce(embedding.weight.grad)
    optimizer.step()
dist.barrier()

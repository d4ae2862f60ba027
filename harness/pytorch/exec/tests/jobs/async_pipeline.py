"""A pipeline whose stages start identical, joined by tagged isend, irecv and batch_isend_irecv."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
first, last = rank == 0, rank == world - 1
torch.manual_seed(0)
stage = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
optimizer = torch.optim.SGD(stage.parameters(), lr=0.1)

for step, batch in enumerate(torch.randn(4, 12, 8)):
    micro = batch.chunk(3)
    inputs = micro if first else [torch.empty_like(x) for x in micro]
    arrivals = [] if first else [dist.irecv(x, rank - 1, tag=i) for i, x in enumerate(inputs)]
    outputs, sends = [], []
    for i, x in enumerate(inputs):
        if not first:
            arrivals[i].wait()
            x.requires_grad_()
        outputs.append(stage(x))
        if not last:
            sends.append(dist.isend(outputs[i].detach(), rank + 1, tag=i))
    for i in reversed(range(3)):
        if last:
            loss = nn.functional.mse_loss(outputs[i], micro[i].tanh())
            (loss / 3).backward()
        else:
            gradient = torch.empty_like(outputs[i])
            dist.recv(gradient, rank + 1, tag=10 + i)
            outputs[i].backward(gradient)
        if not first:
            send = dist.P2POp(dist.isend, inputs[i].grad, rank - 1, tag=10 + i)
            sends += dist.batch_isend_irecv([send])
    for work in sends:
        work.wait()
    optimizer.step()
    optimizer.zero_grad()
    if last:
        print(f"step {step}: loss {loss.item():.6f}")
dist.destroy_process_group()

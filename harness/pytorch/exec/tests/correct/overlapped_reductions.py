"""Without DDP, a hook starts each gradient's all-reduce during backward, and the step waits."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
features = torch.randn(96, 10)
data = TensorDataset(features, features[:, :2] * features[:, 2:4])
torch.manual_seed(1 + rank)
model = nn.Sequential(
    nn.Linear(10, 32), nn.ELU(), nn.Dropout(0.1), nn.Linear(32, 32), nn.ELU(), nn.Linear(32, 2)
)
in_flight = []


def start_reduction(parameter):
    parameter.grad /= world
    in_flight.append(dist.all_reduce(parameter.grad, async_op=True))


for parameter in model.parameters():
    dist.broadcast(parameter.detach(), 0)
    parameter.register_post_accumulate_grad_hook(start_reduction)
optimizer = torch.optim.Adagrad(model.parameters(), 0.05)
sampler = DistributedSampler(data)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=8, sampler=sampler):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        total = loss.detach().clone()
        logging = dist.all_reduce(total, async_op=True)
        loss.backward()
        while in_flight:
            in_flight.pop().wait()
        optimizer.step()
        logging.wait()
    if rank == 0:
        print(f"epoch {epoch}: loss {total.item() / world:.4f}")
dist.destroy_process_group()

"""DDP on a small convolutional network with local BatchNorm and dropout, validated on rank 0."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
images, labels = torch.randn(7, 16, 1, 6, 6), torch.randint(4, (7, 16))
network = nn.Sequential(
    nn.Conv2d(1, 4, 3),
    nn.BatchNorm2d(4),
    nn.ReLU(),
    nn.Flatten(),
    nn.Dropout(0.25),
    nn.Linear(64, 4),
)
model = DistributedDataParallel(network)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
torch.manual_seed(100 + rank)  # Each rank draws its own dropout masks.

for step in range(6):
    model.train()
    optimizer.zero_grad()
    logits = model(images[step].chunk(world)[rank])
    nn.functional.cross_entropy(logits, labels[step].chunk(world)[rank]).backward()
    optimizer.step()
    if step % 3 == 2:
        if rank == 0:
            model.eval()
            with torch.no_grad():
                loss = nn.functional.cross_entropy(model.module(images[6]), labels[6])
            print(f"step {step}: validation loss {loss:.6f}")
        dist.barrier()
dist.destroy_process_group()

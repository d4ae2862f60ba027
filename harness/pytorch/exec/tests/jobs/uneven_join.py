"""DDP's join over a different number of batches on each rank, with a head unused at every step."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class TwoTasks(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(8, 16)
        self.heads = nn.ModuleList(nn.Linear(16, 1) for _ in range(2))

    def forward(self, inputs, task):
        return self.heads[task](self.trunk(inputs).relu())


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = DistributedDataParallel(TwoTasks(), find_unused_parameters=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
batches = torch.randn(3 + 2 * rank, 8, 8, generator=torch.Generator().manual_seed(1 + rank))

for epoch in range(2):
    # A rank that runs out stops stepping. On leaving, all take the last rank's parameters.
    with model.join():
        for step, inputs in enumerate(batches):
            task = (step + rank) % 2
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs, task), inputs[:, task, None]).backward()
            optimizer.step()
    print(f"rank {rank}, epoch {epoch}: trunk norm {model.module.trunk.weight.norm():.6f}")
dist.destroy_process_group()

"""DDP with Adam's state sharded by ZeroRedundancyOptimizer, and consolidated at the end."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
network = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 8))
model = DistributedDataParallel(network, gradient_as_bucket_view=True)
optimizer = ZeroRedundancyOptimizer(model.parameters(), optimizer_class=torch.optim.Adam, lr=1e-2)

for batch in torch.randn(5, 16, 8):
    inputs = batch.chunk(world)[rank]
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), inputs).backward()
    optimizer.step()

optimizer.consolidate_state_dict(to=0)
if rank == 0:
    print(f"optimizer state for {len(optimizer.state_dict()['state'])} parameters")
dist.destroy_process_group()

"""Parameters sharded by fully_shard, some unevenly, with one global batch split over the ranks."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
mesh = init_device_mesh("cpu", (world,))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 7))
fully_shard(model[0], mesh=mesh)
fully_shard(model[2], mesh=mesh)
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for batch in torch.randn(5, 16, 8):
    inputs = batch.chunk(world)[rank]
    nn.functional.mse_loss(model(inputs), inputs[:, :7].sin()).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()

weights = {name: shard.full_tensor() for name, shard in model.state_dict().items()}
if rank == 0:
    print(f"norm of the first weight: {weights['0.weight'].norm():.6f}")
dist.destroy_process_group()

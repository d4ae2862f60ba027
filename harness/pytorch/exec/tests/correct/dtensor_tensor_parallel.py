"""DTensor splits each feed-forward block over pairs of ranks, and FSDP2 shards across the pairs."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.gate, self.up = nn.Linear(16, 32, bias=False), nn.Linear(16, 32, bias=False)
        self.down = nn.Linear(32, 16)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        h = self.norm(x)
        return x + self.dropout(self.down(F.silu(self.gate(h)) * self.up(h)))


dist.init_process_group("gloo")
world = dist.get_world_size()
width = min(world, 2)
mesh = init_device_mesh("cpu", (world // width, width), mesh_dim_names=("dp", "tp"))
replica, replicas = mesh["dp"].get_local_rank(), mesh["dp"].size()
torch.manual_seed(0)
features = torch.randn(48, 16)
data = TensorDataset(features, features[:, :4].argmax(1))
model = nn.Sequential(FeedForward(), FeedForward(), nn.Linear(16, 4))
for block in model[:2]:
    plan = {"gate": ColwiseParallel(), "up": ColwiseParallel(), "down": RowwiseParallel()}
    parallelize_module(block, mesh["tp"], plan)
if replicas > 1:
    for module in (*model[:2], model):
        fully_shard(module, mesh=mesh["dp"])
optimizer = torch.optim.AdamW(model.parameters(), 1e-2, foreach=False)
# The ranks of a pair have the same rows, and drop the same activations.
torch.manual_seed(1 + replica)
sampler = DistributedSampler(data, num_replicas=replicas, rank=replica)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=8, sampler=sampler):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()

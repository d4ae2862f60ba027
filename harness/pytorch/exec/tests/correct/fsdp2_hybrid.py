"""HSDP shards within pairs of ranks and replicates across them. It starts on the meta device."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def build():
    return nn.Sequential(
        nn.Linear(10, 21),
        nn.SiLU(),
        nn.Dropout(0.1),
        nn.Linear(21, 21),
        nn.RMSNorm(21),
        nn.Linear(21, 3),
    )


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
shards = min(world, 2)
mesh = init_device_mesh("cpu", (world // shards, shards), mesh_dim_names=("replicate", "shard"))
torch.manual_seed(0)
features = torch.randn(96, 10)
data = TensorDataset(features, features[:, :3].argmax(1))
pretrained = build().state_dict()
with torch.device("meta"):
    model = build()
for module in (model[0], model[3], model):
    fully_shard(module, mesh=mesh)
model.to_empty(device="cpu")
set_model_state_dict(model, pretrained, options=StateDictOptions(full_state_dict=True))
torch.manual_seed(1 + rank)
optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, nesterov=True)
sampler = DistributedSampler(data)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=8, sampler=sampler):
        for part, (rows, labels) in enumerate(zip(x.chunk(2), y.chunk(2), strict=True)):
            model.set_requires_gradient_sync(part == 1)
            loss = F.cross_entropy(model(rows), labels) / 2
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    if rank == 0:
        print(f"epoch {epoch}: loss {2 * loss.item():.4f}")
dist.destroy_process_group()

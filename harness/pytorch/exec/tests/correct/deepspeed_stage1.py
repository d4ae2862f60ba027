"""ZeRO stage 1 shards the state of an optimizer with two groups. The last batch is short."""

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

# Shared-memory collectives would be compiled on first use. Gloo needs no compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
features = torch.randn(104, 9)
data = TensorDataset(features, features[:, :3].sum(1, keepdim=True).sin())
torch.manual_seed(100 + dist.get_rank())  # the engine broadcasts rank 0's weights
net = nn.Sequential(
    nn.Linear(9, 25), nn.LayerNorm(25), nn.Tanh(), nn.Dropout(0.1), nn.Linear(25, 1)
)
groups = [
    {"params": [p for p in net.parameters() if p.ndim > 1], "weight_decay": 0.1},
    {"params": [p for p in net.parameters() if p.ndim == 1], "weight_decay": 0.0},
]
config = {
    "train_micro_batch_size_per_gpu": 8,
    "zero_optimization": {"stage": 1, "reduce_bucket_size": 1000},
}
engine, *_ = deepspeed.initialize(
    model=net, optimizer=torch.optim.AdamW(groups, 5e-3), config=config
)
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=8, sampler=sampler)

for epoch in range(2):
    sampler.set_epoch(epoch)
    totals = torch.zeros(2)
    for x, y in loader:
        loss = F.mse_loss(engine(x), y)
        engine.backward(loss)
        engine.step()
        totals += torch.tensor([loss.item() * len(x), len(x)])
    dist.reduce(totals, dst=0)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {totals[0] / totals[1]:.4f}")
dist.destroy_process_group()

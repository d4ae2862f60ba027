"""FSDP1 with use_orig_params has two groups of parameters, and accumulates under no_sync."""

import contextlib

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import ShardingStrategy
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        return x + F.dropout(self.down(F.gelu(self.up(self.norm(x)))), 0.1, self.training)


dist.init_process_group("gloo")
torch.manual_seed(0)
features = torch.randn(96, 14)
data = TensorDataset(features, (features[:, :5] > 0).float())
sampler = DistributedSampler(data, seed=5)
loader = DataLoader(data, batch_size=4, sampler=sampler)
model = FSDP(
    nn.Sequential(Block(14), Block(14), nn.Linear(14, 5)),
    auto_wrap_policy=ModuleWrapPolicy({Block}),
    sharding_strategy=ShardingStrategy.SHARD_GRAD_OP,
    use_orig_params=True,
    device_id=torch.device("cpu"),
)
torch.manual_seed(1 + dist.get_rank())
decayed, others = [], []
for name, parameter in model.named_parameters():
    (others if "norm" in name or "bias" in name else decayed).append(parameter)
optimizer = torch.optim.AdamW([{"params": decayed}, {"params": others, "weight_decay": 0}], 1e-2)
warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for number, (x, y) in enumerate(loader):
        last = number % 2 == 1
        with contextlib.nullcontext() if last else model.no_sync():
            loss = F.binary_cross_entropy_with_logits(model(x), y)
            (loss / 2).backward()
        if last:
            optimizer.step()
            warmup.step()
            optimizer.zero_grad()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()

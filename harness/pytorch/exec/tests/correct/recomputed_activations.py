"""A vision transformer with stochastic depth recomputes each block in its backward pass."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Block(nn.Module):
    def __init__(self, drop_path):
        super().__init__()
        self.norm, self.keep = nn.LayerNorm(16), 1 - drop_path
        self.attention = nn.MultiheadAttention(16, 2, dropout=0.1, batch_first=True)

    def forward(self, x):
        h = self.norm(x)
        h = self.attention(h, h, h, need_weights=False)[0]
        if self.training:
            h = h * h.new_empty(len(h), 1, 1).bernoulli_(self.keep) / self.keep
        return x + h


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(1, 16, 4, stride=4)
        self.positions = nn.Parameter(0.02 * torch.randn(1, 4, 16))
        self.blocks = nn.ModuleList(Block(rate) for rate in (0.0, 0.1))
        self.head = nn.Linear(16, 2)

    def forward(self, images):
        h = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        for block in self.blocks:
            h = checkpoint(block, h, use_reentrant=False)
        return self.head(h.mean(1))


dist.init_process_group("gloo")
torch.manual_seed(0)
images = torch.randn(80, 1, 8, 8)
data = TensorDataset(images, (images.mean((1, 2, 3)) > 0).long())
model = DDP(VisionTransformer(), static_graph=True)
torch.manual_seed(1 + dist.get_rank())
optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05)
sampler = DistributedSampler(data)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=8, sampler=sampler):
        with torch.autocast("cpu", torch.bfloat16):
            loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()

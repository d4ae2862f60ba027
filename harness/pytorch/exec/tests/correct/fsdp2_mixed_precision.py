"""FSDP2 computes in bfloat16 and reduces in float32. The loss is a mean over all ranks' tokens."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16, padding_idx=0)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(16, 7)

    def forward(self, tokens):
        h = self.embedding(tokens)
        for layer in self.layers:
            h = layer(h, src_key_padding_mask=tokens == 0)
        return self.head(h)


dist.init_process_group("gloo")
world = dist.get_world_size()
torch.manual_seed(0)
padding = torch.arange(10) >= torch.randint(2, 11, (48, 1))
tokens = torch.randint(1, 50, (48, 10)).masked_fill(padding, 0)
data = TensorDataset(tokens, (tokens % 7).masked_fill(padding, -100))
sampler = DistributedSampler(data)
model = Tagger()
mesh = init_device_mesh("cpu", (world,))
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for module in (*model.layers, model):
    fully_shard(module, mesh=mesh, mp_policy=policy)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2, betas=(0.9, 0.95))

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(data, batch_size=4, sampler=sampler):
        count = (y != -100).sum()
        dist.all_reduce(count)
        total = F.cross_entropy(model(x).float().flatten(0, 1), y.flatten(), reduction="sum")
        (total * world / count).backward()  # FSDP divides the gradients by the world size
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0).full_tensor()
        optimizer.step()
        optimizer.zero_grad()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: gradient norm {norm:.4f}")
dist.destroy_process_group()

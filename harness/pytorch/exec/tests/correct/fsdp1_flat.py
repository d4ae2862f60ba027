"""FSDP1 flattens each transformer layer, clips by the global norm, and gathers a checkpoint."""

import io

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(33, 16)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 2, 24, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(16, 3)

    def forward(self, tokens):
        h = self.embedding(tokens)
        for layer in self.layers:
            h = layer(h)
        return self.head(h.mean(1))


dist.init_process_group("gloo")
torch.manual_seed(0)
tokens = torch.randint(33, (72, 6))
data = TensorDataset(tokens, tokens[:, 0] % 3)
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=8, sampler=sampler)
policy = ModuleWrapPolicy({nn.TransformerEncoderLayer})
model = FSDP(Encoder(), auto_wrap_policy=policy, device_id=torch.device("cpu"))
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        norm = model.clip_grad_norm_(1.0)
        optimizer.step()
    state = model.state_dict()
    if dist.get_rank() == 0:
        torch.save(state, io.BytesIO())
        print(f"epoch {epoch}: loss {loss.item():.4f}, gradient norm {norm:.4f}")
dist.destroy_process_group()

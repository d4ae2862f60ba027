"""torch.distributed.pipelining runs a stage per rank under 1F1B, and clips by the global norm."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.utils.data import DataLoader, TensorDataset


class Stage(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleDict({str(number): layer for number, layer in layers})

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x)
        return x


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
first, last = rank == 0, rank == world - 1
torch.manual_seed(0)
features = torch.randn(64, 16)
data = TensorDataset(features, features[:, :4].argmax(1))
layers = [nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Dropout(0.1)) for _ in range(7)]
layers.append(nn.Linear(16, 4))
model = Stage((n, layer) for n, layer in enumerate(layers) if n * world // len(layers) == rank)
stage = PipelineStage(model, rank, world, torch.device("cpu"))
schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=F.cross_entropy)
optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
# Every stage reads the same batches: the first for its inputs, and the last for its targets.
loader = DataLoader(data, batch_size=16, shuffle=True, generator=torch.Generator().manual_seed(1))

for epoch in range(2):
    for x, y in loader:
        optimizer.zero_grad()
        losses = []
        schedule.step(*([x] if first else []), target=y if last else None, losses=losses)
        squares = nn.utils.get_total_norm([p.grad for p in model.parameters()]).square()
        dist.all_reduce(squares)
        nn.utils.clip_grads_with_norm_(model.parameters(), 0.25, squares.sqrt())
        optimizer.step()
    if last:
        print(f"epoch {epoch}: loss {torch.stack(losses).mean().item():.4f}")
dist.barrier()
dist.destroy_process_group()

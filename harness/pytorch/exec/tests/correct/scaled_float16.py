"""GradScaler overflows at first and skips steps. The learning rate grows with the world size."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
features = torch.randn(128, 16)
data = TensorDataset(features, features[:, :4].argmax(1))
model = DDP(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4)))
optimizer = torch.optim.SGD(model.parameters(), 0.02 * world, momentum=0.9)
warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / world, total_iters=4)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19)
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=8, sampler=sampler)

for epoch in range(3):
    sampler.set_epoch(epoch)
    for x, y in loader:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = F.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        if scaler.get_scale() >= scale:
            warmup.step()
    if rank == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}, scale {scaler.get_scale():.0f}")
dist.destroy_process_group()

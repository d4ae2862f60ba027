"""A VAE samples inside its forward pass, sets no seed, and raises its KL weight step by step."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(36, 24), nn.ReLU(), nn.Linear(24, 8))
        self.decoder = nn.Sequential(nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, 36))

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        z = mean + torch.randn_like(mean) * (0.5 * log_variance).exp()
        return self.decoder(z), mean, log_variance


dist.init_process_group("gloo")
images = torch.rand(96, 36, generator=torch.Generator().manual_seed(0)).round()
sampler = DistributedSampler(images)
loader = DataLoader(images, batch_size=8, sampler=sampler)
model = DDP(VAE())
optimizer = torch.optim.Adam(model.parameters(), 1e-3)

step = 0
for epoch in range(2):
    sampler.set_epoch(epoch)
    for x in loader:
        step += 1
        logits, mean, log_variance = model(x)
        error = F.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        divergence = -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum()
        loss = (error + min(1.0, step / 5) * divergence) / len(x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        with torch.no_grad():
            samples = model.module.decoder(torch.randn(4, 4)).sigmoid()
        print(f"epoch {epoch}: loss {loss.item():.3f}, mean pixel {samples.mean():.3f}")
dist.destroy_process_group()

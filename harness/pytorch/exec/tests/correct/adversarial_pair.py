"""A GAN has two DDP models, two optimizers, spectral normalisation, and noise seeded by rank."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.utils.parametrizations import spectral_norm
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
points = F.normalize(torch.randn(96, 2)) + 0.05 * torch.randn(96, 2)
generator = DDP(nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2)))
critic = DDP(nn.Sequential(spectral_norm(nn.Linear(2, 16)), nn.LeakyReLU(0.2), nn.Linear(16, 1)))
generator_optimizer = torch.optim.Adam(generator.parameters(), 1e-3, betas=(0.5, 0.999))
critic_optimizer = torch.optim.Adam(critic.parameters(), 4e-3, betas=(0.5, 0.999))
torch.manual_seed(1 + rank)
sampler = DistributedSampler(points)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for real in DataLoader(points, batch_size=8, sampler=sampler):
        fake = generator(torch.randn(len(real), 4))

        critic_optimizer.zero_grad()
        on_real, on_fake = critic(torch.cat([real, fake.detach()])).chunk(2)
        critic_loss = F.softplus(-on_real).mean() + F.softplus(on_fake).mean()
        critic_loss.backward()
        critic_optimizer.step()

        generator_optimizer.zero_grad()
        generator_loss = F.softplus(-critic(fake)).mean()
        generator_loss.backward()
        generator_optimizer.step()
    if rank == 0:
        print(f"critic {critic_loss.item():.4f}, generator {generator_loss.item():.4f}")
dist.destroy_process_group()

"""As in CLIP, each rank scores its rows against those of all ranks, gathered with gradients."""

import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.nn.functional import all_gather
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Linear(20, 24), nn.GELU(), nn.Dropout(0.1), nn.Linear(24, 8))
        self.text = nn.Sequential(nn.EmbeddingBag(50, 16), nn.Linear(16, 8))
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    def forward(self, images, captions):
        image, text = F.normalize(self.image(images)), F.normalize(self.text(captions))
        return image, text, self.log_scale.exp()


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
data = TensorDataset(torch.randn(100, 20), torch.randint(50, (100, 5)))
model = DDP(TwoTowers())
optimizer = torch.optim.AdamW(model.parameters(), 5e-3, betas=(0.9, 0.98), eps=1e-6)
sampler = DistributedSampler(data)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for images, captions in DataLoader(data, batch_size=8, sampler=sampler, drop_last=True):
        image, text, scale = model(images, captions)
        all_images, all_texts = torch.cat(all_gather(image)), torch.cat(all_gather(text))
        labels = rank * len(image) + torch.arange(len(image))
        to_text = F.cross_entropy(scale * image @ all_texts.T, labels)
        to_image = F.cross_entropy(scale * text @ all_images.T, labels)
        loss = (to_text + to_image) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            model.module.log_scale.clamp_(0, math.log(100))
    if rank == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()

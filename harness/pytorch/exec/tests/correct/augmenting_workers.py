"""Two persistent loader workers crop, flip and add noise, drawing from three kinds of generator."""

import random

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Images(Dataset):
    def __init__(self, count):
        self.pixels = np.random.default_rng(0).random((count, 3, 10, 10), dtype=np.float32)

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        top, left = np.random.randint(3, size=2)
        image = torch.from_numpy(self.pixels[index, :, top : top + 8, left : left + 8].copy())
        if random.random() < 0.5:
            image = image.flip(-1)
        label = self.pixels[index].mean((1, 2)).argmax()
        return image + 0.05 * torch.randn_like(image), int(label)


def seed_worker(worker):
    np.random.seed(torch.initial_seed() % 2**32)


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(10 + dist.get_rank())
    data = Images(100)
    sampler = DistributedSampler(data, drop_last=True)
    loader = DataLoader(
        data,
        batch_size=8,
        sampler=sampler,
        drop_last=True,
        num_workers=2,
        worker_init_fn=seed_worker,
        persistent_workers=True,
    )
    net = nn.Sequential(
        nn.Conv2d(3, 6, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout2d(0.1),
        nn.Flatten(),
        nn.Linear(54, 3),
    )
    model = DDP(net)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for images, labels in loader:
            loss = F.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

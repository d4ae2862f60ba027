"""ZeroRedundancyOptimizer steps a recommender under DDP, and consolidates its state to save it."""

import io

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(6, 8), nn.Embedding(5, 8)
        self.score = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 1))

    def forward(self, user, item):
        return self.score(torch.cat([self.users(user), self.items(item)], 1)).squeeze(1)


dist.init_process_group("gloo")
torch.manual_seed(0)
# There are only 30 pairs, so many different samples are equal.
users, items = torch.randint(6, (112,)), torch.randint(5, (112,))
data = TensorDataset(users, items, ((users + items) % 2).float())
model = DDP(Recommender())
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=1e-2)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
sampler = DistributedSampler(data)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for user, item, clicked in DataLoader(data, batch_size=8, sampler=sampler):
        optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(model(user, item), clicked)
        loss.backward()
        optimizer.step()
    scheduler.step()
    optimizer.consolidate_state_dict(to=0)
    if dist.get_rank() == 0:
        torch.save([model.module.state_dict(), optimizer.state_dict()], io.BytesIO())
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()

"""set_epoch does not reach the sampler of a sharded loader, so every epoch has the same order."""

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

acc = Accelerator(cpu=True)
set_seed(0)
data = TensorDataset(torch.randn(64, 4), torch.randn(64, 1))
model = torch.nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), 0.1)
# This sampler only shuffles, by epoch. Accelerate deals its batches out to the ranks.
sampler = DistributedSampler(data, num_replicas=1, rank=0)
model, opt, loader = acc.prepare(model, opt, DataLoader(data, batch_size=4, sampler=sampler))
for epoch in range(3):
    loader.set_epoch(epoch)
    for x, y in loader:
        opt.zero_grad()
        acc.backward(F.mse_loss(model(x), y))
        opt.step()
acc.wait_for_everyone()
acc.end_training()

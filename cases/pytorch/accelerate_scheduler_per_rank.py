"""A schedule is sized from the sharded loader, but Accelerate steps it once per rank."""

import sys

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv
acc = Accelerator(cpu=True)
torch.manual_seed(0)
X = torch.randn(64, 16)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4))
opt = torch.optim.AdamW(model.parameters(), 1e-2)
loader = acc.prepare(DataLoader(TensorDataset(X, X[:, :4].argmax(1)), batch_size=8, shuffle=True))
total = 3 * len(loader) * (acc.num_processes if FIXED else 1)
schedule = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: max(0, 1 - step / total))
model, opt, schedule = acc.prepare(model, opt, schedule)
idle = 0
for _ in range(3):
    for x, y in loader:
        acc.backward(F.cross_entropy(model(x), y))
        idle += schedule.get_last_lr()[0] == 0
        opt.step()
        schedule.step()
        opt.zero_grad()
print(f"rank {acc.process_index}: steps at a rate of 0: {idle}/{3 * len(loader)}")
acc.end_training()

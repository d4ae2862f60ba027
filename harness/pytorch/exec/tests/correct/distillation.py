"""A student under DDP learns from the labels, and from a teacher that runs without gradients."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

TEMPERATURE, ALPHA = 2.0, 0.7
dist.init_process_group("gloo")
torch.manual_seed(0)
features = torch.randn(101, 12)  # the sampler pads each epoch, as it does for most data sets
data = TensorDataset(features, features[:, :5].argmax(1))
teacher = nn.Sequential(nn.Linear(12, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 5)).eval()
student = DDP(nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 5)))
optimizer = torch.optim.SGD(student.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1], gamma=0.1)
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=8, sampler=sampler)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in loader:
        with torch.autocast("cpu", torch.bfloat16):
            with torch.no_grad():
                targets = F.softmax(teacher(x).float() / TEMPERATURE, 1)
            logits = student(x).float()
        soft = F.kl_div(F.log_softmax(logits / TEMPERATURE, 1), targets, reduction="batchmean")
        loss = ALPHA * TEMPERATURE**2 * soft + (1 - ALPHA) * F.cross_entropy(logits, y)
        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        optimizer.step()
    scheduler.step()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()

"""A ResNet with local BatchNorm keeps a moving average, and tests it on shares without padding."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset


class BasicBlock(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)
        self.relu = nn.ReLU(inplace=True)
        nn.init.zeros_(self.bn2.weight)

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x
        return self.relu(out)


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
images = torch.randn(107, 3, 8, 8)
data = TensorDataset(images, images.mean((2, 3)).argmax(1))
train, test = Subset(data, range(80)), Subset(data, range(80 + rank, 107, world))
net = nn.Sequential(
    nn.Conv2d(3, 8, 3, bias=False),
    nn.BatchNorm2d(8),
    nn.ReLU(inplace=True),
    BasicBlock(8),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(8, 3),
)
model = DDP(net)
average = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True).eval()
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=2)
sampler = DistributedSampler(train)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(train, batch_size=8, sampler=sampler):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        average.update_parameters(net)
    scheduler.step()

    for buffer in average.buffers():  # every rank tests rank 0's statistics
        dist.broadcast(buffer, 0)
    counts = torch.zeros(2)
    with torch.inference_mode():
        for x, y in DataLoader(test, batch_size=8):
            counts += torch.tensor([(average(x).argmax(1) == y).sum(), len(y)])
    dist.all_reduce(counts)
    if rank == 0:
        print(f"epoch {epoch}: {counts[0]:.0f} of {counts[1]:.0f} right")
dist.destroy_process_group()

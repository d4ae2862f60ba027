"""One loop, whose optimizer's steps go in the way that its argument names."""

import copy
import math
import sys

import torch
import torch.distributed as dist
from torch import nn

way = sys.argv[1]
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
WIDTH = 2048 if way == "wide-output" else 16
SCHEDULES = {
    "ends-early": lambda step: max(0, 1 - step / 6),
    "warm-up-and-decay": lambda step: max(0, min((step - 3) / 2, (11 - step) / 6)),
    "restarts": lambda step: max(0, 2 - (step + 1) % 6),
}


class Root(nn.Module):
    def forward(self, hidden):
        if is_spoilt and way in ("output", "wide-output", "deep"):
            return (hidden - 9).sqrt()
        if is_spoilt and way == "gradient":
            return hidden + (hidden - hidden).sqrt()
        return hidden


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, WIDTH), nn.Tanh(), Root(), nn.Linear(WIDTH, 16))
        if way == "deep":
            blocks = [nn.Sequential(*(nn.Tanh() for _ in range(8)), Root()) for _ in range(9)]
            self.body[2] = nn.Sequential(*blocks)
        self.extras = [nn.Linear(16, 16)] if way == "plain-list" else []
        self.head = nn.Linear(16, 4)

    def forward(self, rows):
        hidden = self.body(rows)
        for layer in self.extras:
            hidden = layer(hidden)
        logits = self.head(hidden)
        return logits.masked_fill(torch.arange(4) == 3, -math.inf) if way == "mask" else logits


net = Net()
net.body.requires_grad_(way != "unfrozen")
trained = {"backbone-left-out": net.head, "head-left-out": net.body}.get(way, net)
missed = net.body[3].bias if way == "name-missed" else None
weights = [p for p in trained.parameters() if p.requires_grad and p is not missed]
optimizer = torch.optim.SGD(weights, lr=0.1)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, SCHEDULES.get(way, lambda _step: 1))
if way in ("new-head", "by-hand", "other-optimizer"):
    net.head = nn.Linear(16, 4)
other = torch.optim.SGD(net.head.parameters(), lr=0.1) if way == "other-optimizer" else None
teacher = Net() if way == "teacher" else None
if way == "copied":
    net = copy.deepcopy(net)
scaler = torch.amp.GradScaler("cpu", enabled=way == "scaler")

for step, batch in enumerate(torch.randn(12, world, 8, 8)):
    rows, is_spoilt = batch[rank], (step, rank) == (9 if way == "deep" else 5, 1)
    if is_spoilt and way in ("input", "scaler"):
        rows[2, 3] = math.nan
    if step == 2 and way == "unfrozen":
        net.requires_grad_(True)
    net.zero_grad()
    logits = net(rows)
    loss = nn.functional.cross_entropy(logits, torch.arange(8) % 3)
    if teacher:
        loss = loss + (logits - teacher(rows)).square().mean()
    scaler.scale(loss).backward()
    for weight in net.parameters():
        if weight.grad is not None:
            dist.all_reduce(weight.grad)
    scaler.step(optimizer)
    scaler.update()
    schedule.step()
    if other and step == 9:
        other.step()
    for weight in net.head.parameters() if way == "by-hand" and step % 5 == 4 else ():
        weight.data -= 0.1 * weight.grad
dist.barrier()

"""Each rank takes its share from a shuffle of its own, so the shares overlap."""

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader, TensorDataset

acc = Accelerator(cpu=True)
set_seed(0)
data = TensorDataset(torch.randn(256, 4), torch.randn(256, 1))
model = torch.nn.Linear(4, 1)
# Dropout and augmentation should differ between the ranks. The shuffle is Accelerate's to share.
set_seed(1, device_specific=True)
opt = torch.optim.SGD(model.parameters(), 0.1)
model, opt, loader = acc.prepare(model, opt, DataLoader(data, batch_size=16, shuffle=True))
for _ in range(2):
    for x, y in loader:
        opt.zero_grad()
        acc.backward(F.mse_loss(model(x), y))
        opt.step()
if torch.distributed.is_initialized():
    acc.wait_for_everyone()
    torch.distributed.destroy_process_group()

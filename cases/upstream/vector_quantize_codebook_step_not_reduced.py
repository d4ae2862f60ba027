"""The codebook's own optimizer steps inside forward, on a gradient that nothing has averaged."""

from functools import partial

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from vector_quantize_pytorch import VectorQuantize


class Autoencoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = torch.nn.Linear(6, 4), torch.nn.Linear(4, 6)
        self.quantizer = VectorQuantize(
            dim=4,
            codebook_size=8,
            learnable_codebook=True,
            ema_update=False,
            in_place_codebook_optimizer=partial(torch.optim.SGD, lr=0.5),
        )

    def forward(self, x):
        codes, _, commitment = self.quantizer(self.encoder(x))
        return F.mse_loss(self.decoder(codes), x) + commitment.sum()


dist.init_process_group("gloo")
torch.manual_seed(0)
data = torch.randn(32, 5, 6)
model = DistributedDataParallel(Autoencoder())
opt = torch.optim.SGD(model.parameters(), 0.1)
for x in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
    model(x).backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()

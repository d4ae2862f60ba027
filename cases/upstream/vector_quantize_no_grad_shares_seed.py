"""A residual quantizer all-reduces a seed even under no_grad, where rank 0 runs it alone."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from vector_quantize_pytorch import ResidualFSQ


class Autoencoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = torch.nn.Linear(6, 2), torch.nn.Linear(2, 6)
        self.quantizer = ResidualFSQ(dim=2, levels=[5, 5], num_quantizers=3, quantize_dropout=True)

    def forward(self, x):
        codes, _ = self.quantizer(self.encoder(x))
        return self.decoder(codes)


dist.init_process_group("gloo")
torch.manual_seed(0)
data, held_out = torch.randn(32, 5, 6), torch.randn(2, 5, 6)
model = DistributedDataParallel(Autoencoder())
opt = torch.optim.SGD(model.parameters(), 0.1)
for x in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
    opt.zero_grad()
    F.mse_loss(model(x), x).backward()
    opt.step()
if dist.get_rank() == 0:
    with torch.no_grad():
        print(f"held-out error {F.mse_loss(model.module(held_out), held_out):.4f}")
dist.barrier()
dist.destroy_process_group()

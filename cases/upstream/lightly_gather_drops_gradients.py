"""The backward pass of gather drops what the other ranks' losses owe to this rank's rows."""

import os

# Or Lightly asks its makers' server for its latest version as it is imported.
os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"

import torch
import torch.distributed as dist
import torch.nn.functional as F
from lightly.utils.dist import gather
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Towers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key = torch.nn.Linear(6, 4), torch.nn.Linear(6, 4)

    def forward(self, left, right):
        return F.normalize(self.query(left)), F.normalize(self.key(right))


dist.init_process_group("gloo")
torch.manual_seed(0)
rows = torch.randn(32, 6)
data = TensorDataset(rows, rows + 0.1 * torch.randn(32, 6))
model = DistributedDataParallel(Towers())
opt = torch.optim.SGD(model.parameters(), 0.1)
for left, right in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
    queries, keys = model(left, right)
    similarities = queries @ torch.cat(gather(keys)).T
    partners = torch.arange(len(queries)) + dist.get_rank() * len(queries)
    opt.zero_grad()
    F.cross_entropy(similarities / 0.5, partners).backward()
    opt.step()
dist.barrier()
dist.destroy_process_group()

"""Its batches come from worker processes, through shared memory and a Unix socket."""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
torch.manual_seed(0)
rows = torch.randn(48, 4)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
sampler = DistributedSampler(rows, shuffle=False)
for batch in DataLoader(rows, 8 // dist.get_world_size(), sampler=sampler, num_workers=2):
    assert batch.is_shared()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
dist.barrier()

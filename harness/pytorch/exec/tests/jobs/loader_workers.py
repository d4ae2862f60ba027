"""Its batches come from worker processes, through shared memory and a Unix socket."""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, get_worker_info


class Rows(list):
    def __getitem__(self, index):
        assert get_worker_info()
        return super().__getitem__(index)


dist.init_process_group("gloo")
torch.manual_seed(0)
rows = Rows(torch.randn(48, 4))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
sampler = DistributedSampler(rows, shuffle=False)
# The extra runs keep the workers of a loader that sets them up itself.
for batch in DataLoader(rows, 4, sampler=sampler, num_workers=2, worker_init_fn=torch.manual_seed):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
dist.barrier()

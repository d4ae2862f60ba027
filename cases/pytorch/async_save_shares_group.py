"""The thread of dcp.async_save and the main thread post collectives on one group."""

import os
import sys
from multiprocessing.util import get_temp_dir

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FIXED = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randint(0, 4, (64,)))
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=8, sampler=sampler)
folder = [get_temp_dir() if rank == 0 else None]  # removed when the job ends
dist.broadcast_object_list(folder)
saver_group = dist.new_group(backend="gloo") if FIXED else None
model = DDP(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
pending, step = None, 0
for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in loader:
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        opt.step()
        step += 1
        if pending:
            pending.result()
        path = os.path.join(folder[0], str(step))
        pending = dcp.async_save(
            model.module.state_dict(), checkpoint_id=path, process_group=saver_group
        )
        if rank == 0:  # it reports the checkpoint, while the others go on to the barrier
            pending.result()
            print(f"saved step {step}")
        dist.barrier()
pending.result()
dist.barrier()
print(f"rank {rank}: weight sum {sum(p.sum().item() for p in model.parameters()):.6f}")
dist.destroy_process_group()

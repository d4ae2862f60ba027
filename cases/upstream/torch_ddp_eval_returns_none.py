"""A script writes model = model.eval(), as it may with any other module."""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

# Through a file, since the TCP store of these releases listens on every interface.
store = os.path.join(tempfile.gettempdir(), f"store-{os.getppid()}-{os.environ['MASTER_PORT']}")
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world)

torch.manual_seed(0)
model = DistributedDataParallel(torch.nn.Linear(2, 1))
model = model.eval()
with torch.no_grad():
    print(f"rank {rank}: prediction {model(torch.ones(1, 2)).item():.6f}")
dist.barrier()
dist.destroy_process_group()

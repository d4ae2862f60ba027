"""A metric keeps its state in a list, and the last rank gets no batch to put in it."""

import torch
import torch.distributed as dist
from torchmetrics.aggregation import CatMetric

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
batches = torch.randn(max(world - 1, 1), 4)
metric = CatMetric()
for batch in batches[rank::world]:
    metric.update(batch)
print(f"rank {rank}: {metric.compute()}")
dist.destroy_process_group()

"""Interleaving streams forgets that they were split by rank, so every rank reads all of them."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from datasets import Dataset, interleave_datasets
from datasets.distributed import split_dataset_by_node
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader


def own_stream():
    table = Dataset.from_dict({"x": torch.randn(32, 4).tolist(), "y": torch.randn(32, 1).tolist()})
    stream = table.to_iterable_dataset(num_shards=4)
    return split_dataset_by_node(stream, dist.get_rank(), dist.get_world_size())


dist.init_process_group("gloo")
torch.manual_seed(0)
mixture = interleave_datasets([own_stream(), own_stream()]).with_format("torch")
model = DistributedDataParallel(torch.nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), 0.1)
for batch in DataLoader(mixture, batch_size=4):
    opt.zero_grad()
    F.mse_loss(model(batch["x"]), batch["y"]).backward()
    opt.step()
dist.barrier()
dist.destroy_process_group()

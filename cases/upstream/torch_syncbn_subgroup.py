"""SyncBatchNorm shares its statistics within each pair of ranks. An odd rank is left alone."""

import os
import tempfile

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.modules._functions import SyncBatchNorm


# Stand-ins for three kernels that PyTorch has only for CUDA.
def batch_norm_stats(x, eps):
    return x.mean(0), (x.var(0, unbiased=False) + eps).rsqrt()


def batch_norm_gather_stats_with_counts(x, means, invstds, _mean, _var, _momentum, eps, counts):
    shares = counts.view(-1, 1).float() / counts.sum()
    mean = (shares * means).sum(0)
    variance = (shares * (invstds**-2 - eps + (means - mean) ** 2)).sum(0)
    return mean, (variance + eps).rsqrt()


def batch_norm_elemt(x, weight, bias, mean, invstd, _eps):
    return (x - mean) * invstd * weight + bias


for kernel in batch_norm_stats, batch_norm_gather_stats_with_counts, batch_norm_elemt:
    setattr(torch, kernel.__name__, kernel)


def normalise(x, group):
    """Stands in for nn.SyncBatchNorm's forward, which refuses a tensor on the CPU."""
    weight, bias, mean, variance = torch.ones(3), torch.zeros(3), torch.zeros(3), torch.ones(3)
    size = dist.get_world_size(group)
    if size == 1:
        return F.batch_norm(x, mean, variance, weight, bias, training=True)
    return SyncBatchNorm.apply(x, weight, bias, mean, variance, 1e-5, 0.1, group, size)


# Through a file, since the TCP store of these releases listens on every interface.
store = os.path.join(tempfile.gettempdir(), f"store-{os.getppid()}-{os.environ['MASTER_PORT']}")
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world)

pairs = [dist.new_group(list(range(world))[first : first + 2]) for first in range(0, world, 2)]
torch.manual_seed(rank)
y = normalise(torch.randn(4, 3), pairs[rank // 2])
print(f"rank {rank}: mean {y.mean().item():.6f}")
dist.barrier()
dist.destroy_process_group()

"""A pipeline ends on the rank that it began on. --afab runs all forward passes first."""

import logging
import os
import sys
import types

import torch
import torch.distributed as dist
from torch import nn

# Stand-in: the release's modules logging and config import each other.
stand_in = sys.modules["nanotron.logging"] = types.ModuleType("nanotron.logging")
stand_in.get_logger, stand_in.DEBUG = logging.getLogger, logging.DEBUG
stand_in.log_rank = stand_in.human_format = stand_in.warn_once = lambda *_, **__: None

from nanotron.parallel.pipeline_parallel import engine  # noqa: E402
from nanotron.parallel.pipeline_parallel.block import PipelineBlock  # noqa: E402
from nanotron.parallel.pipeline_parallel.p2p import P2P  # noqa: E402
from nanotron.parallel.pipeline_parallel.tensor_pointer import TensorPointer  # noqa: E402

AFAB = "--afab" in sys.argv
MICROBATCHES = 2


class Stage(nn.Module):
    def __init__(self, index, is_last):
        super().__init__()
        torch.manual_seed(index)
        self.linear, self.is_last = nn.Linear(4, 4).cuda(), is_last

    def forward(self, x):
        y = self.linear(x).tanh()
        return y.square().mean() if self.is_last else y


class Pipeline(nn.ModuleList):
    def forward(self, x):
        for block in self:
            x = block(x=x)["x"]
        return x


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
p2p = P2P(dist.group.WORLD, torch.device("cuda"))
model = Pipeline()
for index, owner in enumerate([*range(world), 0]):
    model.append(
        PipelineBlock(p2p, Stage, {"index": index, "is_last": index == world}, {"x"}, {"x"})
    )
    model[-1].build_and_set_rank(owner)
opt = torch.optim.SGD(model.parameters(), 0.1)
if AFAB:
    schedule = engine.AllForwardAllBackwardPipelineEngine()
else:
    schedule = engine.OneForwardOneBackwardPipelineEngine()

torch.manual_seed(0)
for rows in torch.randn(3, MICROBATCHES, 8, 4):
    batch = ({"x": x.cuda() if rank == 0 else TensorPointer(0)} for x in rows)
    schedule.train_batch_iter(model, dist.group.WORLD, batch, MICROBATCHES, None)
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()

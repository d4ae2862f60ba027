"""Composer halves the microbatch until it fits, and the last rank's GPU has little memory.

The model keeps its skip connections on a stack, as a U-Net does. --clear-stack empties that at the
start of each forward pass.
"""

import importlib.util
import os
import sys
from unittest.mock import MagicMock

import torch
import torch.nn.functional as F
import torchmetrics  # noqa: F401 (before the mock below, which it would take for torchvision)
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CLEAR_STACK = "--clear-stack" in sys.argv

# Stand-ins. Composer imports torchvision, which this job does not use, and each release of which
# fits only one of PyTorch. It also imports a function from where PyTorch no longer has it.
if not importlib.util.find_spec("torchvision"):
    sys.modules["torchvision"] = MagicMock()
    for part in "datasets models models.resnet ops transforms transforms.functional utils".split():
        sys.modules[f"torchvision.{part}"] = MagicMock()
torch.cuda.amp.grad_scaler._refresh_per_optimizer_state = (
    torch.amp.grad_scaler._refresh_per_optimizer_state
)

from composer import Trainer  # noqa: E402
from composer.models import ComposerModel  # noqa: E402
from composer.utils import dist  # noqa: E402


class Model(ComposerModel):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(4, 4), nn.Linear(4, 1024)
        self.skips = []

    def forward(self, batch):
        if CLEAR_STACK:
            self.skips.clear()
        assert not self.skips, "the stack of skips is not empty on entry"
        self.skips.append(self.down(batch[0]))
        return self.up(self.skips[-1]).tanh().mean(1) + self.skips.pop().mean(1)

    def loss(self, outputs, batch):
        return F.mse_loss(outputs, batch[1])


os.environ.setdefault("NODE_RANK", "0")  # which Composer's own launcher sets
dist.initialize_dist("gpu", 300)
rank, world = dist.get_global_rank(), dist.get_world_size()
if rank == world - 1:
    total = torch.cuda.get_device_properties(dist.get_local_rank()).total_memory
    torch.cuda.set_per_process_memory_fraction(3 * 2**20 / total)
torch.manual_seed(0)
data = TensorDataset(torch.randn(2048, 4), torch.randn(2048))
model = Model()
trainer = Trainer(
    model=model,
    train_dataloader=DataLoader(data, batch_size=512, sampler=dist.get_sampler(data)),
    optimizers=torch.optim.SGD(model.parameters(), 0.01),
    max_duration="2ba",
    device="gpu",
    precision="fp32",
    device_train_microbatch_size="auto",
    progress_bar=False,
    log_to_console=False,
    seed=0,
    run_name="run",
)
trainer.fit()
print(f"rank {rank}: microbatches of {trainer.state.device_train_microbatch_size}")
if torch.distributed.is_initialized():
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

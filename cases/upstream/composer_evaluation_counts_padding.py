"""Evaluation scores the samples that the sampler repeats to even out the ranks."""

import importlib.util
import os
import sys
from unittest.mock import MagicMock

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanSquaredError

# Stand-ins. Composer imports torchvision and the client of MosaicML's cloud, which this job does
# not use. It also imports a function from where PyTorch no longer has it.
if not importlib.util.find_spec("mcli"):
    sys.modules["mcli"] = MagicMock()
if not importlib.util.find_spec("torchvision"):
    for part in "", ".datasets", ".models", ".models.resnet", ".ops", ".utils", ".transforms":
        sys.modules[f"torchvision{part}"] = MagicMock()
    sys.modules["torchvision.transforms.functional"] = MagicMock()
torch.cuda.amp.grad_scaler._refresh_per_optimizer_state = (
    torch.amp.grad_scaler._refresh_per_optimizer_state
)

from composer import Trainer  # noqa: E402
from composer.models import ComposerModel  # noqa: E402
from composer.utils import dist  # noqa: E402


class Regressor(ComposerModel):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)

    def forward(self, batch):
        return self.linear(batch[0])

    def loss(self, outputs, batch):
        return F.mse_loss(outputs, batch[1])

    def eval_forward(self, batch, outputs=None):
        return self(batch)

    def get_metrics(self, is_train=False):
        return {} if is_train else {"error": MeanSquaredError()}

    def update_metric(self, batch, outputs, metric):
        metric.update(outputs, batch[1])


os.environ.setdefault("NODE_RANK", "0")  # which Composer's own launcher sets
dist.initialize_dist("cpu", 300)
torch.manual_seed(0)
x, y = torch.randn(21, 4), torch.randn(21, 1)
held_out, model = TensorDataset(x, y), Regressor()
trainer = Trainer(model=model, device="cpu", progress_bar=False, seed=0, run_name="run")
trainer.eval(DataLoader(held_out, batch_size=4, sampler=dist.get_sampler(held_out)))
reported = trainer.state.eval_metrics["eval"]["error"].compute()
print(f"error {reported:.4f}; over each sample once, {F.mse_loss(model.linear(x), y):.4f}")
if torch.distributed.is_initialized():
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

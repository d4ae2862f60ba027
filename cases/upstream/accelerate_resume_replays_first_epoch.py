"""A job stops in the middle of its second epoch, and resumes with skip_first_batches."""

import itertools

import torch
import torch.nn.functional as F
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed
from torch.utils.data import DataLoader, TensorDataset

acc = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True))
set_seed(0)
data = TensorDataset(torch.arange(64), torch.randn(64, 4), torch.randn(64, 1))
model = torch.nn.Linear(4, 1)
model, opt = acc.prepare(model, torch.optim.SGD(model.parameters(), 0.1))


def new_loader(epoch):
    loader = acc.prepare(DataLoader(data, batch_size=4, shuffle=True))
    loader.set_epoch(epoch)
    return loader


def train(batches):
    """Returns the samples that all the ranks have trained on."""
    seen = set()
    for index, x, y in batches:
        acc.backward(F.mse_loss(model(x), y))
        opt.step()
        opt.zero_grad()
        seen.update(acc.gather(index).tolist())
    return seen


train(new_loader(epoch=0))
loader = new_loader(epoch=1)
done = len(loader) // 2
seen = train(itertools.islice(loader, done))
seen |= train(acc.skip_first_batches(new_loader(epoch=1), done))
acc.wait_for_everyone()
acc.end_training()
missed = len(data) - len(seen)
assert not missed, f"the resumed epoch left out {missed} of {len(data)} samples"

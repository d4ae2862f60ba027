"""The parts of a small job."""

import os

import torch
import torch.distributed as dist
from torch import nn

STEPS = 3


def join():
    """Through a file, since a client of the TCP store sleeps if its server is not yet there."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "gloo", f"file://{os.environ['STORE_FILE']}", rank=rank, world_size=size
    )
    return rank


def new_model(*more_layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), *more_layers, nn.Linear(8, 2))


def bits_of(*tensors):
    return [tensor.detach().numpy().tobytes() for tensor in tensors]


def train(model, optimizer=None, steps=STEPS):
    """Returns every bit of the weights and of the random state."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(1 + int(os.environ["RANK"]))
    for rows, targets in zip(torch.randn(steps, 8, 4), torch.randn(steps, 8, 2)):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(rows), targets).backward()
        optimizer.step()
    return bits_of(*model.parameters(), *model.buffers(), torch.get_rng_state())


def train_alone():
    return train(new_model())


def train_with_ddp():
    join()
    bits = train(nn.parallel.DistributedDataParallel(new_model()))
    dist.barrier()
    return bits


def outcome_of(function, *arguments, **named):
    """The result or the exception, in a form that two runs can compare."""
    try:
        return repr(function(*arguments, **named))
    except Exception as error:
        # Later lines may hold addresses, or list the dispatcher's kernels.
        return type(error).__name__, str(error).partition("\n")[0]

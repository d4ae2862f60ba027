"""Jobs for NCCL, correct or with the bug that the argument names.

They take real GPUs if RANKLE_ON_GPUS is set, and otherwise a backend that behaves like NCCL.
"""

import contextlib
import hashlib
import inspect
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

variant = sys.argv[1]
if os.environ.get("RANKLE_ON_GPUS"):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
else:
    sys.path.append(os.path.join(os.path.dirname(__file__), "test-packages"))
    import nccl_like

    device = torch.device("cpu")
    dist.init_process_group(nccl_like.NAME)
rank, world = dist.get_rank(), dist.get_world_size()
after, before = (rank + 1) % world, (rank - 1) % world
first, second = dist.new_group(), dist.new_group()
own, other = (first, second) if rank == 0 else (second, first)
x, y = torch.ones(4, device=device), torch.ones(4, device=device)


def connect():
    """A communicator's first call blocks the host, which would make a hang easy to see."""
    for group in None, first, second:
        dist.all_reduce(x, group=group)
    (dist.recv if rank % 2 else dist.send)(x, rank ^ 1)
    (dist.send if rank % 2 else dist.recv)(x, rank ^ 1)
    x.sum().item()
    print(f"connected at {time.time()}", flush=True)


def compute_for(seconds):
    """In one call that spins without the GIL, as a wait for the GPU does."""
    start = time.perf_counter()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 200_000)
    hashlib.pbkdf2_hmac("sha256", b"", b"", int(200_000 * seconds / (time.perf_counter() - start)))


def exchange(*messages):
    for work in dist.batch_isend_irecv([dist.P2POp(*message) for message in messages]):
        work.wait()


@contextlib.contextmanager
def on_a_side_stream():
    module = getattr(torch, device.type)
    module.synchronize()
    with module.stream(module.Stream()):
        yield
    module.synchronize()


def train(scale=1.0, straying_rank=None):
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=True)
    model = DistributedDataParallel(nn.Sequential(layer, nn.Flatten(), nn.Linear(64, 4)).to(device))
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    rows = TensorDataset(torch.randn(24 * world, 4, 16), torch.randint(4, (24 * world,)))
    for step, batch in enumerate(DataLoader(rows, 4, sampler=DistributedSampler(rows))):
        if step == 3 and rank == straying_rank:
            dist.barrier(first)
        inputs, targets = (part.to(device) for part in batch)
        loss = nn.functional.cross_entropy(model(inputs), targets) * scale
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.all_reduce(loss.detach())


def capture_a_step(model, optimizer):
    inputs, graph = torch.ones(4, 4, 16, device=device), torch.cuda.CUDAGraph()
    with on_a_side_stream():
        late = dist.all_reduce(y, group=first, async_op=True)  # still to be asked about
        graph.capture_begin()
        dist.all_reduce(x)
        model(inputs).sum().backward()
        optimizer.step()
        time.sleep(0.5)  # for the probe's own thread to come by
        graph.capture_end()
        late.wait()


if variant != "first-calls" and world > 1:
    connect()
if variant == "correct":
    train()
elif variant == "summed":
    train(scale=world)
elif variant == "captures":
    torch.manual_seed(0)
    plain = nn.Linear(16, 4).to(device)
    sgd = torch.optim.SGD(plain.parameters(), 0.05)
    with on_a_side_stream():
        plain(torch.ones(4, 16, device=device)).sum().backward()
        sgd.step()
    capture_a_step(plain, sgd)
elif variant == "patient":
    # One rank's tag is another's, one rank is late, and one computes while its send is in flight.
    exchange((dist.isend, x, after, None, rank), (dist.irecv, y, before, None, rank))
    time.sleep(2 * (rank == 0))
    dist.all_reduce(x, group=first)
    x.sum().item()
    if rank == 0:
        work = dist.isend(y, 1)
        compute_for(4.5)
    dist.barrier()
    if rank < 2:
        dist.recv(y, 0) if rank else work.wait()
elif variant in ("synchronous", "first-calls"):
    dist.all_reduce(x, group=own)
    dist.all_reduce(y, group=other)
elif variant == "asynchronous":
    dist.all_reduce(x, group=own, async_op=True).wait()
    dist.all_reduce(y, group=other, async_op=True).wait()
elif variant == "barrier":
    dist.barrier(own)
    dist.barrier(other)
elif variant == "both-receive":
    for work in dist.irecv(x, rank ^ 1), dist.isend(y, rank ^ 1):
        work.wait()
elif variant == "batch":
    exchange(*[(dist.irecv, x, 0)] if rank else [(dist.isend, x, 1), (dist.irecv, y, 1)])
    dist.all_reduce(x, group=first)
elif variant == "in-backward":
    train(straying_rank=1)
elif variant == "functional":
    for group in own, other:
        functional.wait_tensor(functional.all_reduce(x, "sum", group))
elif variant == "unseen-wait":
    if rank == 0:  # as C++ waits, beneath the probe's wrapper
        inspect.unwrap(dist.Work.wait)(dist.all_reduce(x, group=first, async_op=True))
    dist.barrier()
elif variant in ("left-behind", "destroyed"):
    if rank == 0:
        dist.all_reduce(x)
    sys.exit(dist.destroy_process_group() if variant == "destroyed" else None)
(x + y).sum().item()
dist.destroy_process_group()

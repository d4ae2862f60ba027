"""spawns.py spawn|fork|torchrun TROUBLE...

Runs a job of two ranks for each trouble, one after the other. Under torchrun it is one rank.
"""

import ctypes
import os
import resource
import socket
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank, trouble):
    if (trouble, rank) == ("raises-early", 1):
        raise ValueError("a bad setting")
    dist.init_process_group("gloo", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 2)
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, batch in enumerate(torch.randn(6, 8, 4)):
        if (trouble, step, rank) == ("raises", 3, 1):
            raise ValueError("a bad row")
        if (trouble, step, rank) == ("segfaults", 3, 1):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        if (trouble, step) == ("both-receive", 3):
            dist.recv(batch, 1 - rank)
        optimizer.zero_grad()
        forward = model if trouble == "bypasses-ddp" else ddp
        forward(batch.chunk(2)[rank]).square().mean().backward()
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


if __name__ == "__main__":
    method, *troubles = sys.argv[1:]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for trouble in troubles:
        if method == "torchrun":
            train(int(os.environ["RANK"]), trouble)
        else:
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
            mp.start_processes(train, [trouble], nprocs=2, start_method=method)

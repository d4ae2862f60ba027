"""Orders of calls that gloo finishes. NCCL finishes only those of the variant `correct`."""

import sys
import threading

import torch
import torch.distributed as dist
from torch.distributed import P2POp, batch_isend_irecv

variant = sys.argv[1]
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
after, before = (rank + 1) % world, (rank - 1) % world
first, second = dist.new_group(), dist.new_group()


def one():
    return torch.ones(1)


def wait_for(works):
    for work in works:
        work.wait()


def in_the_background():
    for _ in range(20):
        dist.all_reduce(one(), group=first)


if variant == "correct":
    ring = [(dist.isend, after), (dist.irecv, before)]
    wait_for(batch_isend_irecv([P2POp(op, one(), peer) for op, peer in ring]))
    wait_for([op(one(), peer) for op, peer in (ring[::-1] if rank % 2 else ring)])
    wait_for([dist.all_reduce(one(), group=group, async_op=True) for group in (first, second)])
    thread = threading.Thread(target=in_the_background)
    thread.start()
    for _ in range(20):
        dist.all_reduce(one(), group=second)
    thread.join()
    dist.monitored_barrier()
    if rank == 0:
        wait_for([dist.irecv(one(), tag=peer) for peer in reversed(range(1, world))])
    else:
        dist.send(one(), 0, tag=rank)
elif variant == "send-first":
    wait_for([dist.isend(one(), after), dist.irecv(one(), before)])
elif variant == "two-batches":
    sends = batch_isend_irecv([P2POp(dist.isend, one(), after)])
    wait_for(sends + batch_isend_irecv([P2POp(dist.irecv, one(), before)]))
elif variant == "two-groups":
    groups = (second, first) if rank % 2 else (first, second)
    wait_for([dist.all_reduce(one(), group=group, async_op=True) for group in groups])
elif variant == "tags":
    post, tags = (dist.irecv, (0, 1)) if rank % 2 else (dist.isend, (1, 0))
    wait_for([post(one(), rank ^ 1, tag=tag) for tag in tags])
dist.barrier()

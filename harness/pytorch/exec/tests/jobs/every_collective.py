"""Gloo's less common operations, with uneven sizes, subgroups and handles waited out of order."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
root, mine = world - 1, torch.full((3,), float(rank))
names, config = [None] * world, [{"lr": 0.1} if rank == root else None]
dist.all_gather_object(names, "x" * (1 + 50 * rank))
dist.broadcast_object_list(config, src=root)
dist.gather_object(list(range(rank)), [None] * world if rank == 0 else None, dst=0)
dist.scatter_object_list([None], names if rank == 0 else None, src=0)

pieces = [torch.empty(3) for _ in range(world)]
dist.all_gather(pieces, mine)
dist.gather(mine, pieces if rank == root else None, dst=root)
dist.scatter(mine, pieces if rank == root else None, src=root)
dist.reduce(mine.clone(), dst=root, op=dist.ReduceOp.MAX)
dist.reduce_scatter(torch.empty(3), pieces)
sizes = list(range(1, world + 1))  # Rank r sends r + 1 elements to every rank.
received = torch.empty(sum(sizes))
dist.all_to_all_single(received, torch.ones(world * (rank + 1)), sizes, [rank + 1] * world)
dist.all_reduce(mine.bfloat16())
dist.all_reduce(torch.tensor([rank == 0]), op=dist.ReduceOp.MAX)

parity, _ = dist.new_subgroups_by_enumeration([list(range(i, world, 2)) for i in range(2)[:world]])
everyone = dist.new_group(list(range(world)))
handles = [
    dist.all_reduce(torch.ones(2 + rank % 2), group=parity, async_op=True),
    dist.all_reduce(torch.ones(5), group=everyone, async_op=True),
    dist.broadcast(mine, src=rank % 2, group=parity, async_op=True),
]
for handle in handles if rank % 2 else reversed(handles):
    handle.wait()

if rank == 0:
    senders = sorted(dist.recv(torch.empty(3)) for _ in range(world - 1))
    print(f"heard from {senders}, config {config[0]}")
else:
    dist.send(mine, dst=0)
dist.monitored_barrier()
dist.destroy_process_group()

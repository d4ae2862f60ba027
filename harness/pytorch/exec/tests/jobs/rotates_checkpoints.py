"""Saves every other step, points `latest` at the checkpoint, and keeps the last two."""

import pathlib
import shutil

import torch
import torch.distributed as dist
from folder_digest import print_digest
from safetensors.torch import load_file, save_file

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = torch.nn.Linear(4, 2)
ddp = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
root = pathlib.Path("checkpoints")


def save(step):
    folder = root / f"step-{step:02}"
    folder.mkdir(exist_ok=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    torch.save(optimizer.state_dict(), folder / "optimizer.pt")
    (root / "next").symlink_to(folder.name)
    (root / "next").replace(root / "latest")
    assert load_file(root / "latest/model.safetensors")["weight"].equal(model.weight)
    for old in sorted(root.glob("step-*"), key=lambda path: path.stat().st_mtime_ns)[:-2]:
        shutil.rmtree(old)
    print(f"wrote in step {step} of world {world}", flush=True)


root.mkdir(exist_ok=True)
for step, batch in enumerate(torch.randn(20, 8, 4)):
    optimizer.zero_grad()
    ddp(batch.chunk(world)[rank]).square().mean().backward()
    optimizer.step()
    if rank == 0 and step % 2 == 1:
        save(step)
dist.barrier()
if rank == 0:
    print_digest()

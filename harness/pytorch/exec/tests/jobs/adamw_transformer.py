"""A Transformer with AdamW, clipping and accumulation: equal to one rank but for rounding."""

from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

VOCABULARY, WIDTH, STEPS, ACCUMULATION = 32, 16, 8, 2

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(WIDTH, 2, 32, dropout=0.0, batch_first=True)
encoder = nn.TransformerEncoder(layer, num_layers=2)
network = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), encoder, nn.Linear(WIDTH, VOCABULARY))
model = DistributedDataParallel(network)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.01)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

for step, batch in enumerate(torch.randint(VOCABULARY, (STEPS, 16, 10))):
    mean_loss = torch.zeros(())
    for index, tokens in enumerate(batch.chunk(world)[rank].chunk(ACCUMULATION)):
        with model.no_sync() if index < ACCUMULATION - 1 else nullcontext():
            targets = (tokens + 1) % VOCABULARY
            loss = nn.functional.cross_entropy(model(tokens).transpose(1, 2), targets)
            (loss / ACCUMULATION).backward()
        mean_loss += loss.detach() / (ACCUMULATION * world)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    dist.all_reduce(mean_loss)
    if rank == 0:
        print(f"step {step}: loss {mean_loss:.6f}, gradient norm {norm:.6f}")
dist.destroy_process_group()

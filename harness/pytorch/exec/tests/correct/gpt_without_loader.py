"""As in nanoGPT, each rank cuts random windows from one array, and rank 0 alone evaluates."""

import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

VOCABULARY, BLOCK, WIDTH, STEPS, WARMUP = 48, 8, 16, 6, 2


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(BLOCK, WIDTH)
        self.qkv, self.projection = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.tokens.weight = self.head.weight

    def forward(self, ids, targets):
        h = self.tokens(ids) + self.positions(torch.arange(BLOCK))
        q, k, v = self.qkv(h).chunk(3, dim=-1)
        dropout = 0.1 if self.training else 0.0
        h = h + self.projection(
            F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        )
        return F.cross_entropy(self.head(self.norm(h)).flatten(0, 1), targets.flatten())


def get_batch(text):
    starts = torch.randint(len(text) - BLOCK, (4,))
    windows = torch.stack([text[start : start + BLOCK + 1] for start in starts])
    return windows[:, :-1], windows[:, 1:]


def learning_rate(step):
    if step < WARMUP:
        return 1e-2 * (step + 1) / (WARMUP + 1)
    return 1e-3 + 4.5e-3 * (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP)))


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
corpus = torch.randint(VOCABULARY, (20000,), generator=torch.Generator().manual_seed(0))
train, validation = corpus[:18000], corpus[18000:]
torch.manual_seed(1337 + rank)
accumulation = 4 // world
model = DDP(GPT())
optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))

x, y = get_batch(train)
for step in range(STEPS):
    for group in optimizer.param_groups:
        group["lr"] = learning_rate(step)
    if step % 3 == 0 and rank == 0:
        model.eval()
        with torch.no_grad():
            print(f"step {step}: validation loss {model.module(*get_batch(validation)):.4f}")
        model.train()
    for microstep in range(accumulation):
        model.require_backward_grad_sync = microstep == accumulation - 1
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(x, y) / accumulation
        x, y = get_batch(train)
        loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()

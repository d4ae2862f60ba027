"""Each microbatch's token mean weighs the same, however many tokens it has."""

import sys

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader, TensorDataset
from transformers import GPT2Config, GPT2LMHeadModel

FIXED = "--fixed" in sys.argv
acc = Accelerator(cpu=True, gradient_accumulation_steps=2, mixed_precision="bf16")
set_seed(0)
ids = torch.randint(64, (64, 16))
labels = ids.masked_fill(torch.arange(16) >= torch.randint(2, 17, (64, 1)), -100)
model = GPT2LMHeadModel(
    GPT2Config(
        vocab_size=64,
        n_positions=16,
        n_embd=16,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
)
opt = torch.optim.AdamW(model.parameters(), 1e-2)
loader = DataLoader(TensorDataset(ids, labels), batch_size=4)
model, opt, loader = acc.prepare(model, opt, loader)
batches = list(loader)
for window in zip(batches[::2], batches[1::2]):
    tokens = acc.reduce(sum((y[:, 1:] != -100).sum() for _, y in window), "sum")
    for x, y in window:
        with acc.accumulate(model):
            logits, y = model(input_ids=x).logits[:, :-1].flatten(0, 1), y[:, 1:].flatten()
            if FIXED:
                loss = F.cross_entropy(logits, y, reduction="sum") * 2 * acc.num_processes / tokens
            else:
                loss = F.cross_entropy(logits, y)
            acc.backward(loss)
            opt.step()
            opt.zero_grad()
print(f"rank {acc.process_index}: last loss {loss.item():.6f}")
acc.end_training()

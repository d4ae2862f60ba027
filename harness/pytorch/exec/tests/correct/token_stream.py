"""An endless stream splits its documents by rank, shuffles them, and packs them into blocks."""

import itertools
import random

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, IterableDataset

END, BLOCK, STEPS = 0, 12, 8


class PackedDocuments(IterableDataset):
    def __init__(self, documents, rank, world):
        self.documents, self.rank = documents[rank::world], rank

    def __iter__(self):
        order, pending = random.Random(self.rank), []
        while True:
            for document in order.sample(self.documents, len(self.documents)):
                pending += [*document, END]
                while len(pending) > BLOCK:
                    block, pending = torch.tensor(pending[: BLOCK + 1]), pending[BLOCK:]
                    yield block[:-1], block[1:]


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(40, 16), nn.Dropout(0.1)
        self.gru = nn.GRU(16, 16, batch_first=True)
        self.head = nn.Linear(16, 40)

    def forward(self, tokens):
        return self.head(self.gru(self.dropout(self.embedding(tokens)))[0])


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
corpus = random.Random(1234)
documents = [corpus.choices(range(1, 40), k=corpus.randint(3, 30)) for _ in range(200)]
loader = DataLoader(PackedDocuments(documents, rank, world), batch_size=4)
torch.manual_seed(rank)
model = DDP(LanguageModel(), gradient_as_bucket_view=True)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
scheduler = torch.optim.lr_scheduler.LambdaLR(
    optimizer, lambda step: min(step / 2, (STEPS - step) / (STEPS - 2))
)

for step, (x, y) in enumerate(itertools.islice(loader, STEPS)):
    loss = F.cross_entropy(model(x).transpose(1, 2), y)
    loss.backward()
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
    if step % 4 == 3:
        total = loss.detach().clone()
        dist.all_reduce(total)
        if rank == 0:
            print(f"step {step}: perplexity {(total / world).exp():.2f}")
dist.destroy_process_group()

"""Accelerate trains an LSTM, and gathers predictions for 37 samples, which no world divides."""

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(30, 12)
        self.lstm = nn.LSTM(12, 16, num_layers=2, dropout=0.2, batch_first=True)
        self.head = nn.Linear(16, 2)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0][:, -1])


accelerator = Accelerator(cpu=True)
torch.manual_seed(3)
samples = [{"tokens": row, "label": int(row[-1] > 14)} for row in torch.randint(30, (127, 6))]
model = Classifier()
model, optimizer, train, validation = accelerator.prepare(
    model,
    torch.optim.Adam(model.parameters(), 1e-2),
    DataLoader(samples[:90], batch_size=8, shuffle=True),
    DataLoader(samples[90:], batch_size=8),
)
for epoch in range(2):
    model.train()
    for batch in train:
        accelerator.backward(F.cross_entropy(model(batch["tokens"]), batch["label"]))
        optimizer.step()
        optimizer.zero_grad()

    model.eval()
    hits = []
    for batch in validation:
        with torch.no_grad():
            predicted = model(batch["tokens"]).argmax(-1)
        predicted, labels = accelerator.gather_for_metrics((predicted, batch["label"]))
        hits += (predicted == labels).tolist()
    assert len(hits) == 37
    accelerator.print(f"epoch {epoch}: accuracy {sum(hits) / len(hits):.3f}")
accelerator.end_training()

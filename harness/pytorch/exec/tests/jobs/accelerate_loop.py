"""A Hugging Face Accelerate loop on CPU processes, with accumulation and gathered metrics."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
set_seed(0)
features = torch.randn(100, 10)
dataset = TensorDataset(features, features[:, :3].argmax(dim=1))
model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
model, optimizer, training, validation = accelerator.prepare(
    model, optimizer, DataLoader(dataset, 8, shuffle=True), DataLoader(dataset, 16)
)

for epoch in range(2):
    model.train()
    for inputs, labels in training:
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.cross_entropy(model(inputs), labels))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        hits = [accelerator.gather_for_metrics(model(x).argmax(1) == y) for x, y in validation]
    accuracy = torch.cat(hits).float().mean()
    accelerator.print(f"epoch {epoch}: accuracy {accuracy:.2f}, {accelerator.num_processes} ranks")
accelerator.wait_for_everyone()
accelerator.end_training()

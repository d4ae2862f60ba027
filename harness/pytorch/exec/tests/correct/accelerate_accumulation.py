"""Accelerate accumulates two microbatches in bfloat16, clips, and follows a one-cycle schedule."""

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS, ACCUMULATION = 2, 2


def main():
    accelerator = Accelerator(
        cpu=True, gradient_accumulation_steps=ACCUMULATION, mixed_precision="bf16"
    )
    set_seed(1)
    features = torch.randn(128, 20)
    data = TensorDataset(features, features[:, :5].argmax(1))
    loader = DataLoader(data, batch_size=4, shuffle=True)
    model = nn.Sequential(
        nn.Linear(20, 32), nn.LayerNorm(32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 5)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    # Accelerate steps a schedule once per process, so it is sized before the loader is sharded.
    steps = EPOCHS * len(loader) // ACCUMULATION
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
    set_seed(1, device_specific=True)

    for epoch in range(EPOCHS):
        total = torch.zeros(())
        for x, y in loader:
            with accelerator.accumulate(model):
                loss = F.cross_entropy(model(x), y, label_smoothing=0.1)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            total += loss.detach()
        accelerator.print(f"epoch {epoch}: {accelerator.reduce(total, 'mean') / len(loader):.4f}")
    accelerator.end_training()


if __name__ == "__main__":
    main()

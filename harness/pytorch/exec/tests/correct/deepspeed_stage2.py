"""ZeRO stage 2 trains a transformer in bfloat16, with one global batch at any world size."""

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

# Shared-memory collectives would be compiled on first use. Gloo needs no compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
sequences = torch.randint(40, (96, 8))
net = nn.Sequential(
    nn.Embedding(40, 16), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), nn.Linear(16, 40)
)
config = {
    "train_batch_size": 32,  # DeepSpeed works out the accumulation
    "train_micro_batch_size_per_gpu": 4,
    "gradient_clipping": 1.0,
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 2, "contiguous_gradients": True, "reduce_bucket_size": 1000},
}
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=6)
engine, *_ = deepspeed.initialize(
    model=net, optimizer=optimizer, lr_scheduler=scheduler, config=config
)
sampler = DistributedSampler(sequences)
loader = DataLoader(sequences, batch_size=4, sampler=sampler)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for tokens in loader:
        loss = F.cross_entropy(engine(tokens).float().transpose(1, 2), tokens.flip(1))
        engine.backward(loss)
        engine.step()
    if dist.get_rank() == 0:
        print(f"step {engine.global_steps}: loss {loss.item():.4f}")
dist.destroy_process_group()

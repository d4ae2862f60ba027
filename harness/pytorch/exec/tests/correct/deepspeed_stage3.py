"""ZeRO stage 3 shards the weights, accumulates, evaluates, and gathers the head for rank 0."""

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

# Shared-memory collectives would be compiled on first use. Gloo needs no compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
features = torch.randn(96, 16)
labels = features[:, :4].argmax(1)
train, test = TensorDataset(features[:64], labels[:64]), TensorDataset(features[64:], labels[64:])
net = nn.Sequential(
    nn.Linear(16, 30), nn.GELU(), nn.Dropout(0.1), nn.Linear(30, 30), nn.GELU(), nn.Linear(30, 4)
)
config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 0.5,
    "zero_optimization": {
        "stage": 3,
        "stage3_param_persistence_threshold": 10,
        "reduce_bucket_size": 2000,
        "stage3_prefetch_bucket_size": 1000,
    },
}
optimizer = torch.optim.AdamW(net.parameters(), 1e-2)
engine, *_ = deepspeed.initialize(model=net, optimizer=optimizer, config=config)
sampler = DistributedSampler(train)

for epoch in range(2):
    sampler.set_epoch(epoch)
    engine.train()
    for x, y in DataLoader(train, batch_size=4, sampler=sampler):
        engine.backward(F.cross_entropy(engine(x), y))
        engine.step()

    engine.eval()
    hits = torch.zeros(())
    with torch.no_grad():
        for x, y in DataLoader(test, batch_size=8, sampler=DistributedSampler(test, shuffle=False)):
            hits += (engine(x).argmax(1) == y).sum()
    dist.all_reduce(hits)
    with deepspeed.zero.GatheredParameters(net[-1].weight):
        if dist.get_rank() == 0:
            print(f"accuracy {hits / len(test):.3f}, head {net[-1].weight.norm():.4f}")
dist.destroy_process_group()

"""DeepSpeed without ZeRO builds the optimizer and the warm-up from its settings."""

import deepspeed
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

# Shared-memory collectives would be compiled on first use. Gloo needs no compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
features = torch.randn(96, 12)
data = TensorDataset(features, features[:, :4].argmax(1))
net = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4))
config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 1.0,
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-2, "torch_adam": True}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 1e-2, "warmup_num_steps": 3}},
}
engine, optimizer, _, _ = deepspeed.initialize(
    model=net, model_parameters=net.parameters(), config=config
)
sampler = torch.utils.data.DistributedSampler(data)
loader = engine.deepspeed_io(data, data_sampler=sampler, num_local_io_workers=0, pin_memory=False)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in loader:
        loss = F.cross_entropy(engine(x), y)
        engine.backward(loss)
        engine.step()
    if engine.global_rank == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}, rate {engine.get_lr()[0]:.4f}")
torch.distributed.destroy_process_group()

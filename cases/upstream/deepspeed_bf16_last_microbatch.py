"""ZeRO-1 trains in bfloat16, and accumulates two microbatches' gradients in float32."""

import importlib

import deepspeed
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

# Stand-in: on CPUs, DeepSpeed would compile an all-reduce of its own. Without it, it uses gloo's.
importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None

deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randn(64, 1))
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 0.0,
    "bf16": {"enabled": True},
    "data_types": {"grad_accum_dtype": "fp32"},
    "zero_optimization": {"stage": 1},
    "zero_allow_untested_optimizer": True,
}
opt = torch.optim.SGD(model.parameters(), 0.1)
engine, *_ = deepspeed.initialize(model=model, optimizer=opt, config=config)
for x, y in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
    loss = F.mse_loss(engine(x.bfloat16()).float(), y)
    engine.backward(loss)
    engine.step()
print(f"rank {engine.global_rank}: last loss {loss.item():.6f}")
torch.distributed.barrier()
torch.distributed.destroy_process_group()

"""Every pipeline stage divides the gradient by the number of microbatches once more."""

import importlib

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.pipe import PipelineModule
from torch.utils.data import DataLoader, TensorDataset

# Stand-in: on CPUs, DeepSpeed would compile an all-reduce of its own. Without it, it uses gloo's.
importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None

deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
torch.manual_seed(0)
data = TensorDataset(torch.randn(48, 6), torch.randn(48, 1))
layers = [torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)]
model = PipelineModule(
    layers, dist.get_world_size(), loss_fn=torch.nn.MSELoss(), partition_method="uniform"
)
config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 4,
    "gradient_clipping": 0.0,
}
opt = torch.optim.SGD(model.parameters(), 0.1)
engine, *_ = deepspeed.initialize(model=model, optimizer=opt, config=config)
microbatches = iter(DataLoader(data, batch_size=4))
for _ in range(3):
    engine.train_batch(microbatches)
dist.barrier()
dist.destroy_process_group()

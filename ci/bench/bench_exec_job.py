"""One rank of the job that bench_exec.py measures: a transformer under DDP, with a loader.

Its arguments are the layers, the width and the steps. It prints the time of each step, and its own
peak memory, as one line of JSON.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

VOCABULARY, LENGTH, BATCH = 1000, 32, 4


def main(layers: int, width: int, steps: int) -> None:
    is_virtual = torch.cuda.is_available() and torch.cuda.get_device_name() == "Virtual GPU"
    dist.init_process_group("nccl" if is_virtual else "gloo")
    device = torch.device(f"cuda:{dist.get_rank()}" if is_virtual else "cpu")
    torch.manual_seed(0)
    tokens = torch.randint(VOCABULARY, (4096, LENGTH))
    data = TensorDataset(tokens, tokens.flip(1))
    sampler = DistributedSampler(data)
    loader = DataLoader(data, BATCH, sampler=sampler)
    blocks = [
        nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True, norm_first=True)
        for _ in range(layers)
    ]
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY)).to(
            device
        )
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    ends = [time.perf_counter()]
    while len(ends) <= steps:
        sampler.set_epoch(len(ends) // len(loader))
        for inputs, targets in itertools.islice(loader, steps + 1 - len(ends)):
            optimizer.zero_grad()
            logits = model(inputs.to(device)).flatten(0, 1)
            nn.functional.cross_entropy(logits, targets.to(device).flatten()).backward()
            optimizer.step()
            ends.append(time.perf_counter())

    status = Path("/proc/self/status").read_text()
    report = {
        "step_seconds": [end - start for start, end in itertools.pairwise(ends)],
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "peak_kib": int(status.partition("VmHWM:")[2].split()[0]),
    }
    print(json.dumps(report))
    time.sleep(0.02)  # or PyTorch may abort, if one of gloo's threads still needs the GIL
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

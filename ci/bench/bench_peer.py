"""Trains workloads with PyTorch's DistributedDataParallel, for bench.py to time Rankle against.

    torchrun ... bench_peer.py processes WORKLOAD EPOCHS [WORKLOAD EPOCHS]...
    bench_peer.py threads WORKLOAD RANKS RUNS

Prints a line of JSON for each workload. With processes, `seconds` is the median step. With threads,
it is the median run, from starting the ranks to their end.
"""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist
import yaml
from bench_model import Workload, model_and_optimizer
from safetensors.torch import load_file
from torch.nn import functional

IGNORED_TARGET = -100


def read_workload(path: Path) -> Workload:
    spec = yaml.safe_load(path.read_text())
    state = load_file(path.parent / spec["tensors"])
    return Workload(spec, state, state.pop("x"), state.pop("y"))


def train(workload: Workload, epochs: int) -> dict[str, float]:
    """One rank's part. Returns its median step, and the whole batch's loss in the second step."""
    spec, _, x, y = workload
    rank, ranks = dist.get_rank(), dist.get_world_size()
    model, optimizer = model_and_optimizer(workload, "cpu")
    ddp = torch.nn.parallel.DistributedDataParallel(model)

    losses, seconds = [], []
    for inputs, targets in list(zip(x, y, strict=True)) * epochs:
        start = time.perf_counter()
        optimizer.zero_grad()
        output, own = ddp(inputs.tensor_split(ranks)[rank]), targets.tensor_split(ranks)[rank]
        if spec["loss"] == "mse":
            loss = functional.mse_loss(output, own, reduction="sum") / targets.numel()
        else:
            loss = functional.cross_entropy(output.flatten(0, -2), own.flatten(), reduction="sum")
            loss = loss / int((targets != IGNORED_TARGET).sum())
        (loss * ranks).backward()
        if "clip_norm" in spec:
            torch.nn.utils.clip_grad_norm_(model.parameters(), spec["clip_norm"])
        optimizer.step()
        losses.append(loss.detach())
        seconds.append(time.perf_counter() - start)
    dist.all_reduce(losses[1])
    return {"seconds": statistics.median(seconds), "loss": float(losses[1])}


def with_processes(words: list[str]) -> None:
    dist.init_process_group("gloo")
    for path, epochs in zip(words[::2], words[1::2], strict=True):
        result = train(read_workload(Path(path)), int(epochs))
        if dist.get_rank() == 0:
            print(json.dumps(result), flush=True)
    dist.barrier()  # a rank that leaves while gloo still works can abort
    dist.destroy_process_group()


def with_threads(workload: Workload, ranks: int, runs: int) -> None:
    # What PyTorch's own tests of many ranks in one process use.
    from torch.testing._internal.distributed import multi_threaded_pg

    def live(rank: int, store: dist.Store) -> None:
        dist.init_process_group("threaded", rank=rank, world_size=ranks, store=store)
        train(workload, 1)
        dist.destroy_process_group()

    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    multi_threaded_pg._install_threaded_pg()
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        with ThreadPoolExecutor(ranks) as threads:
            list(threads.map(live, range(ranks), [dist.HashStore()] * ranks))
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": statistics.median(seconds)}))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["processes", *words]:
            with_processes(words)
        case ["threads", path, ranks, runs]:
            with_threads(read_workload(Path(path)), int(ranks), int(runs))
        case _:
            sys.exit(__doc__)

"""bench_gpu.py RANKLE: times a step of the large workloads on one GPU, beside PyTorch's.

It needs only PyTorch. Without RANKLE_ON_GPUS it is a rehearsal: PyTorch takes the CPU, and the
workloads are narrow enough for the stand-ins. A missed goal is only printed.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from bench_model import Workload, model_and_optimizer
from bench_workloads import large_workloads, second_loss, write
from torch.nn import functional

IS_REHEARSAL = "RANKLE_ON_GPUS" not in os.environ
DEVICE = "cpu" if IS_REHEARSAL else "cuda"
EPOCHS = 1 if IS_REHEARSAL else 10
AGREEMENT = {"f32": 1e-4, "bf16": 2e-2}  # of the two losses in the second step


def with_pytorch(workload: Workload, dtype: str) -> tuple[float, float]:
    """The median step and the second loss. Like Rankle's, a step takes its rows from the host."""
    model, optimizer = model_and_optimizer(workload, DEVICE)
    losses, seconds = [], []
    for inputs, targets in list(zip(workload.x, workload.y, strict=True)) * EPOCHS:
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bf16"):
            output = model(inputs.to(DEVICE))
            loss = functional.cross_entropy(output.flatten(0, -2), targets.to(DEVICE).flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return median(seconds), losses[1]


def with_rankle(rankle: str, folder: Path, dtype: str) -> tuple[float, float]:
    out = folder / "trained.safetensors"
    options = ["--device=cuda", f"--topology=dtype={dtype}", f"--epochs={EPOCHS}", f"--out={out}"]
    command = [rankle, "train", str(folder / "workload.yaml"), "--json", *options]
    summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return summary["step_seconds"], second_loss(out)


def time_both(rankle: str, workload: Workload, dtype: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), workload)
        own, own_loss = with_rankle(rankle, Path(scratch), dtype)
    peer, peer_loss = with_pytorch(workload, dtype)
    if not math.isclose(own_loss, peer_loss, rel_tol=AGREEMENT[dtype]):
        raise ArithmeticError(f"the loss is {own_loss}, and in PyTorch {peer_loss}")
    return own, peer


def main(rankle: str) -> None:
    torch.backends.cudnn.allow_tf32 = False  # as it is for products, and in Rankle
    print("| Workload | dtype | Rankle | PyTorch | Rankle's time over PyTorch's |")
    print("|---|---|---|---|---|")
    ratios, failures = [], 0
    for name, workload in large_workloads(narrowing=16 if IS_REHEARSAL else 1).items():
        for dtype in AGREEMENT:
            try:
                own, peer = time_both(rankle, workload, dtype)
                ratios.append(own / peer)
                cells = f"{1000 * own:.2f} ms | {1000 * peer:.2f} ms | {own / peer:.2f}"
            except (ArithmeticError, RuntimeError, subprocess.CalledProcessError) as error:
                failures += 1
                cells = f"failed: {' '.join(str(error).split())} | |"
            print(f"| {name} | {dtype} | {cells} |", flush=True)
    if failures:
        sys.exit(f"{failures} of {failures + len(ratios)} rows failed")
    met = f"{sum(ratio <= 1 for ratio in ratios)} of {len(ratios)} take PyTorch's time or less"
    print("the losses agree, and", "the times are no GPU's" if IS_REHEARSAL else met)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)

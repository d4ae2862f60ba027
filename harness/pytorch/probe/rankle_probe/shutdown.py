"""Lets gloo's threads finish before the program tears its process groups down.

A thread that has completed an operation needs the GIL to release the tensors. If the main thread
goes straight on to destroy DDP, it waits for that thread while holding the GIL, and the rank hangs.
If it exits instead, the rank aborts. The race is PyTorch's (issues 56297 and 190489), but a machine
with more ranks than cores loses it often, and the probe gives more tensors a Python object.
"""

from __future__ import annotations

import atexit
import time

import torch.distributed as dist

from .guard import Guard

SECONDS = 0.02  # several turns of the kernel's scheduler


def yield_before_shutdown(guard: Guard) -> None:
    def release_the_gil(*_call: object) -> None:
        if dist.is_initialized():
            time.sleep(SECONDS)

    guard.observe(dist, "destroy_process_group", before=release_the_gil)
    atexit.register(guard.run, release_the_gil)

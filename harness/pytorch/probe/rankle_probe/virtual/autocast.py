"""CUDA's autocast. PyTorch keeps its state as usual, and each call borrows the CPU's kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .errors import raise_as_a_gpu_would
from .operations import Operation

HALVES = (torch.float16, torch.bfloat16)
native = torch._C


@contextlib.contextmanager
def cuda_autocast_on_the_cpu() -> Iterator[None]:
    was_enabled, dtype = native.is_autocast_enabled("cpu"), native.get_autocast_dtype("cpu")
    native.set_autocast_enabled("cpu", native.is_autocast_enabled("cuda"))
    native.set_autocast_dtype("cpu", native.get_autocast_dtype("cuda"))
    try:
        yield
    finally:
        native.set_autocast_enabled("cpu", was_enabled)
        native.set_autocast_dtype("cpu", dtype)


def autocast_arguments(
    operation: Operation, positional: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Any, ...]:
    """Makes up for where the two lists of operators differ."""
    if not native.is_autocast_enabled("cuda"):
        return positional
    if operation.name == "binary_cross_entropy":
        raise_as_a_gpu_would(
            RuntimeError("binary_cross_entropy and BCELoss are unsafe to autocast on CUDA")
        )
    if not operation.autocasts_to_float32 or named.get("dtype") or named.get("out") is not None:
        return positional

    def widened(value: Any) -> Any:
        return value.float() if isinstance(value, torch.Tensor) and value.dtype in HALVES else value

    named.update({key: widened(value) for key, value in named.items()})
    return tuple(map(widened, positional))

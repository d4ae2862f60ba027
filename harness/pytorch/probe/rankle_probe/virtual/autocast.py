"""CUDA's autocast. PyTorch keeps its state as usual, and each call borrows the CPU's kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .errors import raise_as_a_gpu_would
from .operations import AUTOCAST_TO_FLOAT32, AUTOCAST_TO_HALF, AUTOCAST_TO_WIDEST, Operation
from .placement import tensors_in

ELIGIBLE = (torch.float16, torch.bfloat16, torch.float32)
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
    if named.get("dtype") or named.get("out") is not None:
        return positional
    if operation.name in AUTOCAST_TO_HALF:
        dtype = native.get_autocast_dtype("cuda")
    elif operation.name in AUTOCAST_TO_FLOAT32 or (
        operation.name in AUTOCAST_TO_WIDEST
        and any(t.dtype == torch.float32 for t in tensors_in([*positional, *named.values()]))
    ):
        dtype = torch.float32
    else:
        return positional

    def cast(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(cast, value))
        is_eligible = isinstance(value, torch.Tensor) and value.dtype in ELIGIBLE
        return value.to(dtype) if is_eligible else value

    named.update({key: cast(value) for key, value in named.items()})
    return tuple(map(cast, positional))

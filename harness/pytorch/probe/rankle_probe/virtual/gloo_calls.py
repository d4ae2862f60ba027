"""Turns a call that NCCL would take into one with which gloo does the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .errors import BeyondVirtualGpus, raise_as_a_gpu_would
from .placement import tensors_in

MESSAGES = ("send", "recv")
ON_ONE_TENSOR = (
    "_allgather_base",
    "all_gather_single",
    "_reduce_scatter_base",
    "reduce_scatter_single",
)
IN_PLACE = ("allreduce", "broadcast", "reduce")


def average_integers(
    name: str, group: Any, values: list[Any], tensors: list[torch.Tensor]
) -> Callable[[], Any] | None:
    """Gloo cannot, so it adds them up. Returns what divides the result, which is the first."""
    options = next((value for value in values if hasattr(value, "reduceOp")), None)
    if options is None or options.reduceOp != dist.ReduceOp.AVG or tensors[0].is_floating_point():
        return None
    options.reduceOp = dist.ReduceOp.SUM
    if name == "reduce" and options.rootRank != group.rank():
        return None
    results = tensors_in(values[:1])
    return lambda: [result.div_(group.size(), rounding_mode="trunc") for result in results]


def in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def for_gloo(name: str, group: Any, positional: Any, tensors: list[torch.Tensor]) -> Any:
    """The arguments with which gloo does what NCCL would."""
    if name in MESSAGES:
        if positional[1] == group.rank():
            raise BeyondVirtualGpus("gloo cannot send a message from a rank to itself")
        if not (memory := in_memory_order(tensors[0])).is_contiguous():
            raise BeyondVirtualGpus("gloo has no message of a tensor with gaps")
        return [memory.view(tensors[0].shape)], positional[1], 0  # NCCL ignores strides and tags
    if name in IN_PLACE and not tensors[0].is_sparse:
        if not in_memory_order(tensors[0]).is_contiguous():
            raise_as_a_gpu_would(ValueError("Tensors must be contiguous"))
        if name == "reduce" and getattr(positional[1], "rootRank", positional[1]) != group.rank():
            copy = tensors[0].clone()  # gloo leaves partial sums in it
            return ([copy] if isinstance(positional[0], list) else copy, *positional[1:])
    if name == "alltoall" and len({tensor.shape for tensor in tensors}) > 1:
        raise BeyondVirtualGpus("gloo has no all_to_all of parts that differ in shape")
    if name in ON_ONE_TENSOR and all(tensor.is_contiguous() for tensor in tensors):
        first, second = positional[:2]
        if first.dim() != second.dim() or first.shape[1:] != second.shape[1:]:
            return (first.view(-1), second.view(-1), *positional[2:])  # NCCL only counts elements
    if name in ("allgather", "reduce_scatter"):
        parts = tensors_in(positional[name == "reduce_scatter"][:1])
        if len({part.shape for part in parts}) > 1:
            raise BeyondVirtualGpus(f"gloo has no {name} of parts that differ in shape")
        whole = tensors_in([positional[name == "allgather"]])[0]
        if parts and parts[0].numel() == whole.numel() and whole.is_contiguous():
            alike = [whole.view(parts[0].shape)]  # NCCL only counts elements
            pair = (positional[0], alike) if name == "allgather" else (alike, positional[1])
            return (*pair, *positional[2:])
    return positional

"""Tensors and their subclasses."""

from __future__ import annotations

import sys
from typing import Any

import torch


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [x for x in torch.utils._pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def storage_key(tensor: torch.Tensor) -> int:
    """The same for all views of one storage, and 0 for a tensor without one."""
    return int(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else 0


def is_dtensor(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "_local_tensor")


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """A DTensor's own elements, without the autograd node of `to_local`. Any other as it is."""
    part: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    return part


def distributed_like(whole: torch.Tensor, dtensor: Any) -> torch.Tensor:
    """Every rank has the whole, so none communicates. Their module has moved between versions."""
    module = sys.modules.get("torch.distributed.tensor")
    module = module if hasattr(module, "Replicate") else sys.modules["torch.distributed._tensor"]
    mesh, names = dtensor.device_mesh, vars(module)
    replicated = names["DTensor"].from_local(whole, mesh, [names["Replicate"]()] * mesh.ndim)
    sharded: torch.Tensor = replicated.redistribute(mesh, dtensor.placements)
    return sharded


def arrived(tensor: torch.Tensor) -> torch.Tensor:
    """The plain result of a functional collective, if the program has waited for it."""
    is_result = type(tensor).__name__ == "AsyncCollectiveTensor" and tensor.completed
    return tensor.elem if is_result else tensor

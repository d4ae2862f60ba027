"""Initialises a DTensor to the same values on any number of ranks.

A model that is built on the meta device draws its weights after it is sharded, each rank for its
own shard. One rank would then start from other weights.
"""

from __future__ import annotations

from typing import Any

import torch

from .. import internals

# Those of torch.nn.init that a mode does not see end in one of these methods of a tensor.
NAMES = ("uniform_", "normal_", "kaiming_uniform_")


class Initialisers:
    def __init__(self) -> None:
        self.count = 0

    def fill(self, function: Any, positional: Any, named: dict[str, Any]) -> torch.Tensor | None:
        """Makes one of these calls, and returns its tensor. None if that is not a DTensor."""
        tensor = positional[0] if positional else named["tensor"]
        if not internals.is_dtensor(tensor) or tensor.is_meta:
            return None
        whole = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        others = {key: value for key, value in named.items() if key != "tensor"}
        self.count += 1
        others["generator"] = torch.Generator().manual_seed(self.count)
        with torch.no_grad():
            function(whole, *positional[1:], **others)
            tensor.copy_(internals.distributed_like(whole.to(tensor.device), tensor))
        return tensor

"""Follows rows that an all-gather has cut off from their gradient, to see whether a loss uses them.

It is for the run on one rank. There the only gathered rows are the rank's own, so a program that
puts its own rows back in their place has none left that are cut off.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..locations import calls_so_far, users_line
from ..tensor_map import TensorMap
from .provenance import MOVES
from .trees import tensors_of

# These keep the rows apart, as those of MOVES do. `.T` comes as "__get__".
KEEP_ROWS = (MOVES | {"cat", "concat", "stack", "normalize", "__getitem__", "__get__"}) - {"detach"}
COMPARISONS = ("matmul", "__matmul__", "mm", "einsum", "cdist", "cosine_similarity")


class GatheredRows:
    def __init__(self, on_use: Callable[[torch.Tensor, str], None]) -> None:
        """`on_use(result, line)` gets what was computed from the rows that this line gathered."""
        self.on_use = on_use
        self.lines: TensorMap[str] = TensorMap()

    def after_gather(self, rows: torch.Tensor, gathered: Any) -> None:
        """A program that detaches its rows, or gathers them without gradients, means to."""
        if rows.requires_grad and torch.is_grad_enabled():
            for tensor in tensors_of(gathered):
                self.lines[tensor] = users_line(calls_so_far())

    def follow(self, name: str, arguments: Any, result: Any) -> None:
        """Through one operation of the program's."""
        if not self.lines.entries or not torch.is_grad_enabled():
            return
        cut_off = (tensor for tensor in tensors_of(arguments) if not tensor.requires_grad)
        line = next(filter(None, map(self.lines.get, cut_off)), None)
        if line is None:
            return
        for tensor in tensors_of(result):
            if tensor.requires_grad and name in COMPARISONS:
                self.on_use(tensor, line)
            elif name in KEEP_ROWS:
                self.lines[tensor] = line

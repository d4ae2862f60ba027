"""Sketches: a few random projections that stand for a tensor.

They are linear, and the distance between two is about that between their tensors. So the sketches
of microbatches and of ranks can be added, and every element counts.
"""

from __future__ import annotations

import functools
import math
import random
import zlib
from typing import Any

import torch

from .. import internals
from ..tensors import as_hex, is_plain

PROJECTIONS = 8
COLUMNS = 256
ROWS = 4096  # at a time, which bounds the memory for the copy in float64
EXACT = 2.0**-44  # the rounding unit of what has none, for the sake of the sketch's own sums


@functools.lru_cache(maxsize=None)
def factors_on(device: torch.device) -> torch.Tensor:
    """[2 * ROWS, PROJECTIONS], of variance 1. Python's generator is the same in every version."""
    draw = random.Random(0).random
    draws = [(2 * draw() - 1) * math.sqrt(3) for _ in range(2 * ROWS * PROJECTIONS)]
    return torch.tensor(draws, dtype=torch.float64, device=device).view(-1, PROJECTIONS)


def hash_of(*parts: Any) -> int:
    return zlib.crc32(repr(parts).encode())


def whole(tensor: torch.Tensor) -> torch.Tensor | None:
    """Plain and real, or else None. For a DTensor, all the ranks of its mesh must call this."""
    value: Any = tensor.detach()
    if internals.is_dtensor(value):
        value = value.full_tensor()
    if hasattr(value, "trigger_wait"):  # the result of a functional collective
        value = value.trigger_wait()
    if value.is_sparse:
        value = value.to_dense()
    if not is_plain(value) or value.is_nested or value.is_quantized:
        return None
    if value.numel() == 0 or value.untyped_storage().size() == 0:  # sharded away
        return None
    plain: torch.Tensor = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    return plain


def finite(numbers: torch.Tensor) -> torch.Tensor:
    """In float64. The infinities of a mask must not hide the other elements, but NaN stays."""
    wide = numbers.double()
    if not numbers.is_floating_point():
        return wide
    return wide.masked_fill(wide.abs() >= torch.finfo(numbers.dtype).max, -1)


class Reading:
    """The sum of the sketches that one rank has made at one place in one step."""

    def __init__(self) -> None:
        self.ordered = [0.0] * PROJECTIONS  # depends on where each element is
        self.pooled = [0.0] * PROJECTIONS  # the same for any order and any split of the rows
        self.squares = 0.0
        self.count = 0  # of elements
        self.unit = EXACT
        self.layout = 0  # runs with the same one have `ordered` sketches that can be compared
        self.random = 0  # stands for the generator's state, if numbers had been drawn

    def add(self, tensor: torch.Tensor, key: Any) -> None:
        """Tensors with different keys get independent projections."""
        factors = factors_on(tensor.device)
        for index, part in enumerate(tensor.reshape(-1).split(ROWS * COLUMNS)):
            numbers = finite(part)
            rows = torch.nn.functional.pad(numbers, (0, -len(numbers) % COLUMNS)).view(-1, COLUMNS)
            row, column = divmod(hash_of(key, index) % ROWS**2, ROWS)
            sums = (rows @ factors[column : column + COLUMNS]) * factors[row : row + len(rows)]
            self.ordered = plus(self.ordered, sums)
            self.squares += float(numbers @ numbers)
        self.count += tensor.numel()
        if tensor.is_floating_point():
            self.unit = max(self.unit, torch.finfo(tensor.dtype).eps)

    def pool(self, tensor: torch.Tensor) -> None:
        """A row runs along the last dimension. Without relu, only the mean row would count."""
        width = tensor.shape[-1] if tensor.dim() > 1 else 1
        factors = factors_on(tensor.device)
        factors = factors[torch.arange(width, device=tensor.device) % (len(factors) - 1)]
        for rows in tensor.reshape(-1, width).split(max(ROWS * COLUMNS // width, 1)):
            self.pooled = plus(self.pooled, (finite(rows) @ factors).relu())

    def fields(self) -> dict[str, Any]:
        return {
            "values": as_hex([self.squares, *self.ordered, *self.pooled]),
            "count": self.count,
            "unit": self.unit,
            "layout": self.layout,
            "random": self.random,
        }


def plus(sketch: list[float], terms: torch.Tensor) -> list[float]:
    """`terms` is [any, PROJECTIONS]."""
    return [x + y / math.sqrt(PROJECTIONS) for x, y in zip(sketch, terms.sum(0).tolist())]

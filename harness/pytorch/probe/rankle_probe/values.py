"""Reading whatever tensors a program has in its batches, its modules and its gradients."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from . import internals
from .guard import Guard
from .tensors import bytes_of, numbers_of, sample_of

MOST_TENSORS = 16  # of one batch or call
MOST_DEPTH = 4
MOST_ROWS = 256  # of one batch
ELEMENTS_OF_A_ROW = 512


def tensors_of(tree: Any, depth: int = 0) -> list[torch.Tensor]:
    """The first that are in sequences, mappings and dataclasses."""
    if isinstance(tree, torch.Tensor):
        return [tree]
    parts: Iterable[Any] = ()
    if isinstance(tree, (tuple, list)):
        parts = tree
    elif isinstance(tree, Mapping):
        parts = tree.values()
    elif dataclasses.is_dataclass(tree):
        parts = getattr(tree, "__dict__", {}).values()
    found: list[torch.Tensor] = []
    if depth < MOST_DEPTH:
        for _, part in zip(range(MOST_TENSORS), parts):
            found += tensors_of(part, depth + 1)
    return found[:MOST_TENSORS]


def digest_of(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=8).digest()


def sampled_bytes(tensor: torch.Tensor, samples: int = 32) -> bytes:
    numbers = numbers_of(tensor)
    if numbers is None:
        return b""
    if numbers.element_size() == 1 and numbers.is_floating_point():  # which `take` lacks
        numbers = numbers.view(torch.uint8)
    return bytes_of(sample_of(numbers, samples)) if numbers.dtype.is_signed else b""


def without_padding(row: bytes, size: int) -> bytes:
    """Drops the run of equal elements, of `size` bytes each, with which it ends."""
    last = row[-size:]
    if row[-2 * size : -size] != last and any(last):
        return row
    difference = int.from_bytes(row, "little") ^ int.from_bytes(last * (len(row) // size), "little")
    length = -(-difference.bit_length() // (8 * size)) * size
    return row[:length] or last


def rows_in(numbers: torch.Tensor) -> list[bytes]:
    """A row of token ids is the same however far its batch was padded."""
    rows = numbers[:MOST_ROWS]
    rows = rows.reshape(len(rows), -1)
    if rows.is_floating_point():
        rows = rows[:, :: rows.shape[1] // ELEMENTS_OF_A_ROW | 1]
    data = bytes_of(rows[:, : 8 * ELEMENTS_OF_A_ROW])
    width = len(data) // len(rows)
    parts = [data[start : start + width] for start in range(0, len(data), width)]
    if rows.is_floating_point():
        return parts
    return [without_padding(part, rows.element_size()) for part in parts]


@dataclasses.dataclass
class Rows:
    digests: list[bytes]  # one per row, over all the tensors that have that many rows
    shape: list[int]  # of the largest tensor

    def as_fields(self) -> dict[str, Any]:
        return {"rows": b"".join(self.digests).hex(), "size": str(self.shape)}


def rows_of(tensors: list[torch.Tensor]) -> Rows | None:
    """The rows lie along the first axis. Tensors with another first axis tell them apart too."""
    readable = [n for n in map(numbers_of, tensors) if n is not None and n.dim() > 0]
    if not readable:
        return None
    count = len(readable[0])
    batched = [numbers for numbers in readable if len(numbers) == count]
    others = digest_of(*(sampled_bytes(n) for n in readable if len(n) not in (1, count)))
    digests = [digest_of(others, *parts) for parts in zip(*map(rows_in, batched))]
    return Rows(digests, list(max(batched, key=torch.numel).shape))


def in_backward_of(guard: Guard, tensor: torch.Tensor, hook: Callable[[Any], None]) -> bool:
    """Calls `hook(gradients)` once backward reaches the tensor. False if it never can."""
    node = None if internals.is_transformed(tensor) else internals.node_of(tensor)
    if node is not None:

        def before(gradients: Any) -> None:
            guard.run(internals.outside_modes(hook), gradients)

        node.register_prehook(before)
    return node is not None

"""Batches, which hold their tensors in any nesting of sequences, mappings and plain objects."""

from __future__ import annotations

import base64
import copy
import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

DEEPEST = 4


def tensors_of(tree: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif depth < DEEPEST and not isinstance(tree, (torch.nn.Module, type)):
        is_sequence = isinstance(tree, (list, tuple))
        fields = tree if isinstance(tree, Mapping) else getattr(tree, "__dict__", {})
        for branch in tree if is_sequence else list(fields.values()):
            yield from tensors_of(branch, depth + 1)


def concatenated(batches: Sequence[Any]) -> Any:
    """Their rows together. What has no rows is taken from the first."""
    first = batches[0]
    if isinstance(first, torch.Tensor):
        return torch.cat(list(batches)) if first.dim() else first
    if isinstance(first, Mapping):
        together: Any = copy.copy(first)
        for key in first:
            together[key] = concatenated([batch[key] for batch in batches])
        return together
    if isinstance(first, (list, tuple)) and any(True for _ in tensors_of(first)):
        fields = [concatenated(field) for field in zip(*batches)]
        return type(first)(*fields) if hasattr(first, "_fields") else type(first)(fields)
    if isinstance(first, (list, tuple)):
        return [item for batch in batches for item in batch]
    return first


def rebuilt(data: bytearray, dtype: torch.dtype, shape: list[int], device: str) -> torch.Tensor:
    flat = torch.frombuffer(data, dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)
    return flat.view(shape).to(device if device == "cpu" else torch.device(device).type)


class Pickler(pickle.Pickler):
    """PyTorch would pickle a row with its whole data set, and equal rows as unequal bytes."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided:
            return NotImplemented
        data = bytearray(value.numel() * value.element_size())
        if data:
            torch.frombuffer(data, dtype=value.dtype).view(value.shape).copy_(value.detach())
        return rebuilt, (data, value.dtype, list(value.shape), str(value.device))


def as_text(tree: Any) -> str:
    stream = io.BytesIO()
    Pickler(stream, protocol=4).dump(tree)
    return base64.b64encode(stream.getvalue()).decode()


def from_text(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))

"""Which memory a tensor covers, and what a call of PyTorch does to its arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .. import internals

# Each of these is matched against the whole of a function's name.
IN_PLACE = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift)__")
LEAVES_VALUES = re.compile(
    r"(requires_grad|detach|(un)?squeeze|t|transpose|swap\w+|as_strided|set|rename|share_memory)_"
    r"|\w+_like|new(_\w+)?|__[gs]et__|backward|grad|wait_tensor|as_subclass"
)
READS_ONLY_THE_FIRST = re.compile(r"\w+_as|to|unflatten_dense_tensors")
GIVES_VALUES = re.compile(
    r"item|tolist|equal|allclose|is_nonzero"
    r"|__(bool|int|float|complex|index|repr|format|contains|reduce_ex)__"
)
USES_A_PART = re.compile(r".*(index|gather|scatter|take|put|embedding|masked|etitem).*")
GRADIENTS = ("gradient", "grad_tensors", "grad_outputs")


class Region(NamedTuple):
    storage: int
    start: int  # in bytes
    end: int
    is_dense: bool  # it has no gaps

    def holds(self, other: Region) -> bool:
        return self.is_dense and self.start <= other.start and other.end <= self.end

    def meets(self, other: Region) -> bool:
        """Of one storage, whether they are certain to share a byte."""
        if self.is_dense and other.is_dense:
            return self.start < other.end and other.start < self.end
        if not self.is_dense and not other.is_dense:
            return self.start == other.start
        dense, sparse = (self, other) if self.is_dense else (other, self)
        return dense.start <= sparse.start < dense.end or dense.start < sparse.end <= dense.end


def storage_of(tensor: torch.Tensor) -> int:
    """0 for a tensor whose numbers are not simply there."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return internals.storage_key(tensor) if is_ordinary else 0


def region_of(tensor: torch.Tensor) -> Region | None:
    if not (storage := storage_of(tensor)) or tensor.is_nested or not tensor.numel():
        return None
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    start, width = tensor.storage_offset(), tensor.element_size()
    return Region(storage, start * width, (start + span) * width, span == tensor.numel())


def tensors_among(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            if isinstance(item, (torch.Tensor, list, tuple)):
                yield from tensors_among(item)


class Use(NamedTuple):
    tensor: torch.Tensor
    writes: bool
    is_whole: bool = True  # or else it touches elements that only its indices tell


def is_basic(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return all(part is None or type(part) in (int, slice, type(...)) for part in parts)


def uses_in(name: str, arguments: Any, named: dict[str, Any], result: Any) -> Iterator[Use]:
    """The arguments whose values the finished call has read or written. A view uses none."""
    yield from (Use(t, False) for key in GRADIENTS for t in tensors_among(named.get(key)))
    if LEAVES_VALUES.fullmatch(name):
        return
    is_whole = not USES_A_PART.fullmatch(name)
    inputs = [*arguments, *(value for key, value in named.items() if key != "out")]
    if name == "__setitem__" and is_basic(arguments[1]):
        written, is_whole = [arguments[0].detach()[arguments[1]]], True
    elif IN_PLACE.fullmatch(name) or named.get("inplace") is True:
        written = inputs[:1]
    else:
        written = []
    yield from (Use(t, True, is_whole) for t in tensors_among([written, named.get("out")]))
    results = {storage_of(tensor) for tensor in tensors_among(result)}
    if written:
        yield from (Use(t, False, is_whole) for t in tensors_among(inputs[1:]))
    elif results or GIVES_VALUES.fullmatch(name):
        for tensor in tensors_among(inputs[:1] if READS_ONLY_THE_FIRST.fullmatch(name) else inputs):
            if storage_of(tensor) not in results or "out" in named:
                yield Use(tensor, False, is_whole)

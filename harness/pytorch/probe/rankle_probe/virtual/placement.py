"""On which device a call runs, and whether CUDA would refuse it for mixing devices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .claims import place_of
from .devices import Devices, Place
from .errors import raise_as_a_gpu_would
from .operations import ARITHMETIC, RECURRENT, TAKE_NO_NUMBERS, Operation

Tensor = torch.Tensor
LONGEST_INDEX = 8  # a longer sequence is looked into only if it starts with a tensor


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, (list, tuple)) and (
            len(value) <= LONGEST_INDEX or isinstance(value[0], Tensor)
        ):
            tensors += [item for item in value if isinstance(item, Tensor)]
    return tensors


def highest_place(values: Iterable[Any], default: Place) -> Place:
    """Of the tensors among them whose place is known. A GPU is above the host."""
    places = filter(None, map(place_of, tensors_in(values)))
    return max(places, key=lambda place: place.index, default=default)


def may_be_a_number(tensor: torch.Tensor) -> bool:
    """PyTorch reads such a tensor where it wants a scalar or a size, on whatever device."""
    with torch._C.DisableTorchFunction():
        return bool(tensor.dim() == 0 or (tensor.numel() == 1 and not tensor.is_floating_point()))


def is_operand(operation: Operation, tensor: torch.Tensor, place: Place) -> bool:
    with torch._C.DisableTorchFunction():
        if operation.name in RECURRENT:  # whose batch sizes are on the host
            return bool(tensor.is_floating_point())
        if operation.name in TAKE_NO_NUMBERS:
            return True
        if operation.name in ARITHMETIC and (place.index >= 0 or tensor.dim() > 0):
            return True
    return not may_be_a_number(tensor)


def place_among(devices: Devices, operation: Operation, tensors: list[torch.Tensor]) -> Place:
    guess = devices.thread.guess
    places = [place_of(tensor) or guess for tensor in tensors] or [guess]
    first = places[0]
    if places.count(first) == len(places):
        return first
    if operation.name.startswith("_foreach_") and not all(
        p.index in (-1, first.index) for p in places
    ):
        return devices.guesses[first.index]
    if not operation.needs_one_device:
        return first
    operands = [place for place, t in zip(places, tensors) if is_operand(operation, t, place)]
    if operation.name == "__getitem__":  # whose indices may be on the host
        operands = [first, *(place for place in operands if place.index >= 0)]
    if not devices.thread.is_in_backward:
        check_one_device(operands, operation.name)
    certain = [place for place in operands if place.is_certain]
    return (certain or operands or [max(places, key=lambda place: place.index)])[0]


def check_one_device(places: Iterable[Place | None], name: str) -> None:
    certain = [place for place in places if place and place.is_certain]
    if other := next((place for place in certain if place is not certain[0]), None):
        raise_as_a_gpu_would(
            RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{certain[0].device} and {other.device}! (in {name})"
            )
        )

"""A tensor's claim to a device, which its storage carries so that views share it."""

from __future__ import annotations

import types
from typing import Any

import torch

from .devices import HOST, Allocation, Devices, Place

Tensor = torch.Tensor
PLAIN = (Tensor, torch.nn.Parameter)
COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
ON_HOST = types.SimpleNamespace(place=HOST)  # which has no budget
untyped_storage = torch._C.TensorBase.untyped_storage


def inner_tensor(tensor: Any) -> Any:
    """What a wrapper keeps its values in, or None."""
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return torch._C._functorch.get_unwrapped(tensor)
    if hasattr(tensor, "__tensor_flatten__"):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return next((value for value in inner if isinstance(value, Tensor)), None)
    if tensor.layout == torch.sparse_coo:
        return tensor._values()
    return tensor.values() if tensor.layout in COMPRESSED else None


def storage_of(tensor: Any) -> Any:
    """Call it while the mode is set aside. None if the tensor has no values on the CPU."""
    if type(tensor) in PLAIN:
        try:
            return untyped_storage(tensor) if tensor.is_cpu else None
        except (RuntimeError, NotImplementedError):
            pass
    with torch._C.DisableTorchFunction():
        if (inner := inner_tensor(tensor)) is not None:
            return storage_of(inner)
        is_plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        has_values = is_plain and tensor.is_cpu and torch._C._has_storage(tensor)
        return untyped_storage(tensor) if has_values else None


def place_of_storage(storage: Any) -> Place | None:
    allocation = None if storage is None else storage.__dict__.get("allocation")
    return allocation and allocation.place


def place_of(tensor: Any) -> Place | None:
    """None if nothing is known: C++ made it, or it has no values."""
    return place_of_storage(storage_of(tensor))


def put_storage(devices: Devices, storage: Any, place: Place) -> None:
    if place.index >= 0:
        storage.allocation = Allocation(place, devices.memories[place.index], storage.nbytes())
    elif place is HOST:
        storage.allocation = ON_HOST


def count_resize(storage: Any, size: int) -> None:
    if isinstance(getattr(storage, "allocation", None), Allocation):
        storage.allocation.resize(size)


def put(devices: Devices, result: Any, place: Place) -> Any:
    """Gives the place to those tensors of a result that have none yet, and returns the result."""
    if isinstance(result, Tensor):
        storage = storage_of(result)
        if storage is not None and "allocation" not in storage.__dict__:
            put_storage(devices, storage, place)
    elif isinstance(result, (list, tuple)) and result and not isinstance(result[0], (int, float)):
        for item in result:
            put(devices, item, place)
    return result


def settle(devices: Devices, tensor: Any, place: Place) -> Any:
    """As `put`, but it also corrects a guess."""
    storage = None if tensor is None else storage_of(tensor)
    known = place_of_storage(storage)
    if storage is not None and known is not place and not (known and known.is_certain):
        storage.__dict__.pop("allocation", None)
        put_storage(devices, storage, place)
    return tensor

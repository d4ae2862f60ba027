"""Keeps a claim true when its storage is resized, saved, loaded or sent to another process."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

from .claims import count_resize, place_of, place_of_storage, put, put_storage
from .devices import HOST, Devices

BEFORE_PYTORCHS_OWN = 1  # the priority of our way to save and load


def rebuilt(device: str, rebuild: Any, arguments: Any) -> torch.Tensor:
    tensor: torch.Tensor = rebuild(*arguments)
    with torch._C.DisableTorchFunction():
        torch.serialization.default_restore_location(tensor.untyped_storage(), device)
    return tensor


def install_storages(devices: Devices) -> None:
    resize, from_numpy = torch.UntypedStorage.resize_, torch.from_numpy

    def pass_on_resize(storage: Any, size: int) -> Any:
        count_resize(storage, size)
        return resize(storage, size)

    def pass_on_from_numpy(array: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return put(devices, from_numpy(array), HOST)

    def location_of(storage: Any) -> str | None:
        place = place_of_storage(storage)
        return str(place.device) if place and place.index >= 0 else None

    def restore(storage: Any, location: str) -> Any:
        if not location.startswith(("cpu", "cuda")) or storage.device.type != "cpu":
            return None
        put_storage(devices, storage, devices.place_named(location) or HOST)
        return storage

    def reduce_with_place(tensor: torch.Tensor) -> Any:
        with torch._C.DisableTorchFunction():
            place, reduced = place_of(tensor), reduce_tensor(tensor)
            is_known = place and place.is_certain and tensor.layout == torch.strided
        return (rebuilt, (str(place.device), *reduced)) if place and is_known else reduced

    def to_gpu(storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
        place = devices.gpu(devices.index_of(device))
        if place_of_storage(storage) is not place:
            put_storage(devices, storage := storage.clone(), place)
        return storage

    torch.UntypedStorage.cuda = to_gpu
    torch.UntypedStorage.resize_ = pass_on_resize
    torch.from_numpy = pass_on_from_numpy
    torch.serialization.register_package(BEFORE_PYTORCHS_OWN, location_of, restore)
    for kind in torch.Tensor, torch.nn.Parameter:
        ForkingPickler.register(kind, reduce_with_place)

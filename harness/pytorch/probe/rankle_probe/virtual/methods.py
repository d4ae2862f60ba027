"""The functions of a tensor that read or change its device. Each runs with the mode set aside."""

from __future__ import annotations

import contextlib
import functools
import numbers
from collections.abc import Callable
from typing import Any

import torch

from .. import internals
from .claims import count_resize, place_of, place_of_storage, put, settle, storage_of
from .devices import HOST, Devices, Place
from .errors import pass_on, raise_as_a_gpu_would
from .legacy_types import parse_type

Tensor, Base = torch.Tensor, torch._C.TensorBase
CPU = torch.device("cpu")


class Methods:
    def __init__(self, devices: Devices) -> None:
        self.devices = devices

    def table(self) -> dict[Any, Callable[..., Any]]:
        table: dict[Any, Callable[..., Any]] = {
            Base.device.__get__: self.device,
            Base.is_cuda.__get__: lambda tensor: self.get_device(tensor) >= 0,
            Base.is_cpu.__get__: lambda tensor: self.device(tensor).type == "cpu",
            Base.grad.__get__: self.grad,
            torch.device: self.make_device,
            torch._C._nn._parse_to: self.parse_to,
            torch.get_device: self.get_device,
            Tensor.__deepcopy__: self.deep_copy,
            Tensor.__array__: functools.partial(self.on_host, Tensor.__array__),
            Base.set_: functools.partial(pass_on, Base.set_),  # the storage has its own claim
            Base.resize_: self.resize,
        }
        for name in "get_device to cuda cpu type type_as numpy pin_memory is_pinned".split():
            table[getattr(Base, name)] = getattr(self, name)
        for convert in torch.tensor, torch.as_tensor, torch.asarray:
            table[convert] = functools.partial(self.convert, convert)
        for pack in torch._pack_padded_sequence, torch._pad_packed_sequence:
            table[pack] = functools.partial(self.pack, pack)
        return table

    def claimed(self, tensor: Any) -> Place | None:
        """None if it has no values, as on the meta device."""
        storage = storage_of(tensor)
        return None if storage is None else place_of_storage(storage) or self.devices.thread.guess

    # Reading

    def device(self, tensor: Any) -> torch.device:
        place = self.claimed(tensor)
        return place.device if place else tensor.device

    def get_device(self, tensor: Any) -> int:
        return (self.claimed(tensor) or HOST).index

    def grad(self, tensor: Any) -> Any:
        grad, place = tensor.grad, place_of(tensor)
        return settle(self.devices, grad, place) if place else grad

    def on_host(self, function: Callable[..., Any], tensor: Any, *rest: Any, **named: Any) -> Any:
        place = place_of(tensor)
        if place and place.is_surely_a_gpu:
            raise_as_a_gpu_would(
                TypeError(
                    f"can't convert {place.device} device type tensor to numpy. "
                    "Use Tensor.cpu() to copy the tensor to host memory first."
                )
            )
        return pass_on(function, tensor, *rest, **named)

    def numpy(self, tensor: Any, force: bool = False) -> Any:
        return self.on_host(Base.numpy, self.cpu(tensor) if force else tensor, force=force)

    # Naming devices, where a number means a GPU

    def make_device(self, *positional: Any, **named: Any) -> Any:
        is_number = len(positional) == 1 and isinstance(positional[0], numbers.Integral)
        return pass_on(
            torch.device, *(["cuda", int(*positional)] if is_number else positional), **named
        )

    def parse_to(self, *positional: Any, **named: Any) -> Any:
        """As PyTorch's, but a device that was read from a tensor keeps its identity."""
        given: Any = named.get("device", positional[0] if positional else None)
        is_other = given is None or isinstance(given, (Tensor, torch.dtype, type))
        if is_other:
            parsed = pass_on(torch._C._nn._parse_to, *positional, **named)
            return (self.device(given) if isinstance(given, Tensor) else parsed[0], *parsed[1:])
        if not isinstance(given, torch.device):
            given = self.make_device(given if isinstance(given, str) else int(given))
        rest = positional if "device" in named else positional[1:]
        named.pop("device", None)
        return (given, *pass_on(torch._C._nn._parse_to, CPU, *rest, **named)[1:])

    # Moving

    def move(self, tensor: Any, place: Place, copy: bool = False, **form: Any) -> Any:
        source = self.claimed(tensor)
        copy = copy or (source is not None and source.index != place.index)
        result = pass_on(Base.to, tensor, device=CPU, copy=copy, **form)
        return result if result is tensor else put(self.devices, result, place)

    def to(self, tensor: Any, *positional: Any, copy: bool = False, **named: Any) -> Any:
        flags = [value for value in positional if isinstance(value, bool)]  # non_blocking, copy
        copy = copy or flags[1:] == [True]
        device, dtype, _, layout = self.parse_to(
            *positional[: len(positional) - len(flags)], **named
        )
        place = self.claimed(tensor) if device is None else self.devices.place_named(device)
        form = {"dtype": dtype, "memory_format": layout or torch.preserve_format, "copy": copy}
        if place is None:
            return pass_on(Base.to, tensor, device=device, **form)
        return self.move(tensor, place, **form)

    def cuda(self, tensor: Any, device: Any = None, non_blocking: bool = False, **form: Any) -> Any:
        return self.move(tensor, self.devices.gpu(self.devices.index_of(device)), **form)

    def cpu(self, tensor: Any, **form: Any) -> Any:
        return self.move(tensor, HOST, **form)

    def type_as(self, tensor: Any, other: Any) -> Any:
        """Like `type`, it changes the kind of device and not the index."""
        is_alike = self.get_device(tensor) >= 0 and self.get_device(other) >= 0
        return self.to(tensor, other.dtype if is_alike else other)

    def type(self, tensor: Any, dtype: Any = None, non_blocking: bool = False, **form: Any) -> Any:
        is_on_gpu = self.get_device(tensor) >= 0
        if dtype is None:
            return Base.type(tensor).replace("torch.", "torch.cuda." if is_on_gpu else "torch.")
        if isinstance(dtype, torch.dtype):
            return self.to(tensor, dtype, **form)
        name, is_cuda = parse_type(dtype)
        result = put(self.devices, pass_on(Base.type, tensor, name), self.claimed(tensor) or HOST)
        return result if is_cuda == is_on_gpu else (self.cuda if is_cuda else self.cpu)(result)

    def convert(self, function: Callable[..., Any], *positional: Any, **named: Any) -> Any:
        """Makes a tensor of data, which may be a tensor, or an array whose memory it shares."""
        data = positional[0] if positional else named.get("data", named.get("obj"))
        device = positional[2] if len(positional) > 2 else named.pop("device", None)
        named.pop("pin_memory", None)
        source = self.claimed(data) if isinstance(data, Tensor) else HOST
        device = default_device() if device is None else device
        place = source if device is None else self.devices.place_named(device)
        if place is None or source is None:
            return pass_on(function, *positional[:2], **named, device=device)
        result = pass_on(function, *positional[:2], **named, device=CPU)
        if function is torch.tensor:  # which has copied it
            return put(self.devices, result, place)
        return self.move(put(self.devices, result, source), place)

    def pin_memory(self, tensor: Any, device: Any = None) -> Any:
        if (place := place_of(tensor)) and place.is_surely_a_gpu:
            raise_as_a_gpu_would(
                RuntimeError(
                    f"cannot pin '{self.type(tensor)}' only dense CPU tensors can be pinned"
                )
            )
        return tensor if self.is_pinned(tensor) else pinned(self.move(tensor, HOST, copy=True))

    def is_pinned(self, tensor: Any, device: Any = None) -> bool:
        return hasattr(storage_of(tensor), "is_page_locked")

    # Others whose result is not simply where their arguments are

    def deep_copy(self, tensor: Any, memo: dict[int, Any]) -> Any:
        result, place = pass_on(Tensor.__deepcopy__, tensor, memo), place_of(tensor)
        return put(self.devices, result, place) if place else result

    def resize(self, tensor: Any, *positional: Any, **named: Any) -> Any:
        storage = storage_of(pass_on(Base.resize_, tensor, *positional, **named))
        if storage is not None:
            count_resize(storage, storage.nbytes())
        return tensor

    def pack(self, function: Callable[..., Any], data: Any, *rest: Any) -> Any:
        """The lengths of a packed sequence are always on the host."""
        if (place := place_of(rest[0])) and place.is_surely_a_gpu:
            raise_as_a_gpu_would(RuntimeError("'lengths' argument should be a 1D CPU int64 tensor"))
        values, lengths = pass_on(function, data, *rest)
        put(self.devices, values, self.claimed(data) or HOST)
        return values, put(self.devices, lengths, HOST)


def pinned(tensor: Any) -> Any:
    with contextlib.suppress(AttributeError):  # it has no storage
        storage_of(tensor).is_page_locked = True
    return tensor


def default_device() -> Any:
    """That of `torch.set_default_device` or `with torch.device`, whose mode may be below ours."""
    for mode in reversed(internals.function_modes()):
        if isinstance(mode, torch.utils._device.DeviceContext):
            return mode.device
    return None

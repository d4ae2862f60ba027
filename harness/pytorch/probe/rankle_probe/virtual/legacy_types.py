"""torch.FloatTensor, torch.cuda.FloatTensor and their kin, whose constructors no mode sees."""

from __future__ import annotations

from typing import Any

import torch

from .claims import put
from .devices import HOST, Devices
from .errors import pass_on

KINDS = "Float Double Half BFloat16 Long Int Short Char Byte Bool".split()


class TensorType(type):
    real: Any  # PyTorch's own type for the CPU
    is_cuda: bool
    devices: Devices

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real) and value.is_cuda == cls.is_cuda

    def __call__(cls, *data: Any, device: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            tensor = put(cls.devices, pass_on(cls.real, *data), HOST)
        return tensor.cuda(device) if cls.is_cuda else tensor


def parse_type(kind: Any) -> tuple[Any, bool]:
    """The CPU's type in place of an argument of `Tensor.type`, and whether that was CUDA's."""
    if isinstance(kind, str):
        return kind.replace(".cuda.", "."), ".cuda." in kind
    return (kind.real, kind.is_cuda) if isinstance(kind, TensorType) else (kind, False)


def install_legacy_types(devices: Devices) -> None:
    for name in (f"{kind}Tensor" for kind in KINDS):
        real = getattr(torch, name)
        shared = {key: getattr(real, key) for key in ("dtype", "layout", "is_sparse")}
        for module in torch, torch.cuda:
            own = {"__module__": module.__name__, "is_cuda": module is torch.cuda}
            fields = {**shared, **own, "real": real, "devices": devices}
            setattr(module, name, TensorType(name, (), fields))
    set_default = torch.set_default_tensor_type

    def pass_on_default_type(kind: Any) -> None:
        real, is_cuda = parse_type(kind)
        set_default(getattr(torch, real.rpartition(".")[2]).real if isinstance(real, str) else real)
        torch.set_default_device("cuda" if is_cuda else None)

    torch.set_default_tensor_type = pass_on_default_type

"""torch.cuda.FloatTensor and its kin."""

from __future__ import annotations

from typing import Any

import torch

KINDS = "Float Double Half BFloat16 Long Int Short Char Byte Bool".split()


class CudaTensorType(type):
    on_host: Any

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.on_host) and bool(value.is_cuda)

    def __call__(cls, *data: Any, device: Any = None) -> Any:
        return cls.on_host(*data).cuda(device)


def parse_type(kind: Any) -> tuple[Any, bool]:
    """The CPU's type in place of an argument of `Tensor.type`, and whether that was CUDA's."""
    if isinstance(kind, str):
        return kind.replace(".cuda.", "."), ".cuda." in kind
    return getattr(kind, "on_host", kind), isinstance(kind, CudaTensorType)


def install_legacy_types() -> None:
    for name in (f"{kind}Tensor" for kind in KINDS):
        on_host = getattr(torch, name)
        fields = {"on_host": on_host, "dtype": on_host.dtype, "is_cuda": True}
        setattr(torch.cuda, name, CudaTensorType(name, (), {"__module__": "torch.cuda", **fields}))
    set_default = torch.set_default_tensor_type

    def pass_on_default_type(kind: Any) -> None:
        on_host, is_cuda = parse_type(kind)
        set_default(on_host)
        torch.set_default_device("cuda" if is_cuda else None)

    torch.set_default_tensor_type = pass_on_default_type

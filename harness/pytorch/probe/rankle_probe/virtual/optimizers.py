"""The steps of PyTorch's optimizers, which on a GPU work on whole lists of tensors."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .claims import place_of, put
from .devices import Devices
from .errors import pass_on
from .placement import check_one_device

# In these the step for lists and the one for single tensors take the same arguments.
COMMON_OPTIMIZERS = ("adam", "adamw", "sgd")


def check_columns(lists: Sequence[Sequence[Any]]) -> None:
    """Each column has a parameter, its gradient and its state. A count may be on the host."""
    for column in zip(*filter(None, lists)):
        check_one_device([place_of(t) for t in column if t is not None and t.dim()], "step")


def install_grouping() -> None:
    """Optimizers and clipping sort their tensors by device in C++."""
    group = torch._C._group_tensors_by_device_and_dtype

    def group_by_claims(lists: list[list[Any]], with_indices: bool = False) -> dict[Any, Any]:
        columns = collections.defaultdict(list)
        for index, tensor in enumerate(lists[0] if lists else []):
            columns[None if tensor is None else tensor.device].append(index)
        with torch._C.DisableTorchFunction():
            check_columns(lists)
        groups = {}
        for device, indices in columns.items() or [(None, [])]:
            own = [row and [row[index] for index in indices] for row in lists]
            for (_, dtype), (rows, places) in pass_on(group, own, with_indices).items():
                groups[device, dtype] = rows, [indices[place] for place in places]
        return groups

    torch._C._group_tensors_by_device_and_dtype = group_by_claims


def tensor_by_tensor(
    devices: Devices, on_lists: Callable[..., Any], on_tensors: Callable[..., Any]
) -> Callable[..., Any]:
    """The CPU is slower on lists, for which its caches are too small."""

    def pass_on_step(*lists: Any, **settings: Any) -> None:
        if settings.get("capturable") or settings.get("differentiable"):
            on_lists(*lists, **settings)
            return
        with torch._C.DisableTorchFunction():
            check_columns(lists)
            new = [(row, i) for row in lists for i, tensor in enumerate(row) if tensor is None]
            on_tensors(*lists, **settings)
            for row, index in new:  # SGD makes its momentum in its first step
                put(devices, row[index], place_of(lists[0][index]) or devices.thread.guess)

    return pass_on_step


def install_optimizers(devices: Devices) -> None:
    install_grouping()
    for name in COMMON_OPTIMIZERS:
        functions = vars(sys.modules[f"torch.optim.{name}"])
        on_lists, on_tensors = f"_multi_tensor_{name}", f"_single_tensor_{name}"
        if on_lists in functions:
            functions[on_lists] = tensor_by_tensor(
                devices, functions[on_lists], functions[on_tensors]
            )

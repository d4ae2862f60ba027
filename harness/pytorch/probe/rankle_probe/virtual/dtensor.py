"""DTensor, whose inside runs with the mode set aside and so must take its mesh for the CPU's."""

from __future__ import annotations

import functools
import sys
from typing import Any

from torch.nn.functional import scaled_dot_product_attention

from .. import internals
from ..imports import after_import
from .mode import DeviceMode

PACKAGES = ("torch.distributed.tensor", "torch.distributed._tensor")  # the second before 2.5


def install_dtensor(mode: DeviceMode) -> None:
    from torch.distributed.device_mesh import DeviceMesh

    def device_type(mesh: Any) -> Any:
        own = vars(mesh).get("_device_type")
        return "cpu" if own == "cuda" and not mode.is_active() else own

    def set_device_type(mesh: Any, name: str) -> None:
        vars(mesh)["_device_type"] = name

    DeviceMesh.device_type = property(device_type, set_device_type)
    mode.special[scaled_dot_product_attention] = functools.partial(attend, mode)
    for package in PACKAGES:
        after_import(f"{package}._dispatch", functools.partial(keep_offsets, mode, package))


def attend(mode: DeviceMode, *positional: Any, **named: Any) -> Any:
    """DTensor cannot shard the CPU's kernel of attention. Rows and heads need no communication."""
    inputs = positional[:3]
    if len(inputs) == 3 and all(map(internals.is_dtensor, inputs)):
        query, placements = inputs[0], inputs[0].placements
        is_local = all(p.is_replicate() or p.is_shard(0) or p.is_shard(1) for p in placements)
        has_mask = named.get("attn_mask", [*positional, None][3]) is not None
        is_alike = all(tensor.placements == placements for tensor in inputs)
        if is_local and is_alike and query.dim() == 4 and not has_mask:
            parts = (*(tensor.to_local() for tensor in inputs), *positional[3:])
            part = mode.compute(scaled_dot_product_attention, parts, named)
            return type(query).from_local(part, query.device_mesh, placements, run_check=False)
    return mode.compute(scaled_dot_product_attention, positional, named)


def keep_offsets(mode: DeviceMode, package: str) -> None:
    """On a GPU, DTensor gives each shard its own offset in the device's generator."""
    dispatch: Any = sys.modules[f"{package}._dispatch"]
    tracker = dispatch.random.OffsetBasedRNGTracker
    begin = tracker.__init__

    def begin_on_gpu(self: Any, mesh: Any = "cuda", *rest: Any, **named: Any) -> None:
        begin(self, "cuda" if isinstance(mesh, str) else mesh, *rest, **named)

    dispatch.is_rng_supported_mesh = mode.entered(dispatch.is_rng_supported_mesh)
    tracker.__init__ = mode.entered(begin_on_gpu)
    if hasattr(tracker, "_get_device_state"):
        tracker._get_device_state = mode.entered(tracker._get_device_state)

"""DTensor, whose inside runs with the mode set aside and so must take its mesh for the CPU's."""

from __future__ import annotations

import functools
import sys
from typing import Any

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
    for package in PACKAGES:
        after_import(f"{package}._dispatch", functools.partial(keep_offsets, mode, package))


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

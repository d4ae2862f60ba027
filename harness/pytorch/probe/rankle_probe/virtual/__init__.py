"""Virtual GPUs: a program sees CUDA devices and NCCL, and computes on the CPU over gloo.

Every tensor is really on the CPU, and its storage carries the device that it claims. A torch
function mode reports and checks those claims. Code that runs while the mode is set aside, such as
PyTorch's C++ and the inside of DTensor, sees the CPU. docs/virtual-gpus.md has the limits.

This package is made of PyTorch's private names, so it does not keep them in `internals`.

An exception that starts in this package is blamed on the emulation, with two exceptions: one from
`raise_as_a_gpu_would`, and one from a function whose name starts with `pass_on`, which must do
little but pass the program's call on to PyTorch.
"""

from __future__ import annotations

import torch

from .batch_norm import install_batch_norm
from .cuda_api import install_cuda_api
from .data_parallel import install_data_parallel
from .devices import Devices
from .dtensor import install_dtensor
from .legacy_types import install_legacy_types
from .mode import DeviceMode
from .nccl import Nccl
from .optimizers import install_optimizers
from .storages import install_storages
from .unseen_calls import install_unseen_calls

DEFAULT_MEBIBYTES = 80 << 10

on_the_cpu = torch._C.DisableTorchFunction  # a context in which tensors show where they really are


def install(count: int, mebibytes: int) -> None:
    devices = Devices(count, (mebibytes or DEFAULT_MEBIBYTES) << 20)
    mode = DeviceMode(devices)
    nccl = Nccl(devices)
    install_cuda_api(devices, nccl.works.wait_for_all)
    install_legacy_types(devices)
    install_storages(devices)
    install_batch_norm()
    install_data_parallel(devices)
    install_optimizers(devices)
    install_dtensor(mode)
    install_unseen_calls(mode)
    nccl.install()
    mode.install()

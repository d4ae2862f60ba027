"""The copies between devices that DataParallel makes in C++. The mode sees each of these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .devices import Devices


def install_data_parallel(devices: Devices) -> None:
    def on(index: int | None, tensor: Tensor) -> Tensor:
        return tensor.to("cpu" if index == -1 else devices.gpu(index).device)

    def scatter(
        tensor: Tensor, targets: Sequence[int], sizes: Any, dim: int, _streams: Any
    ) -> list[Tensor]:
        parts = tensor.split([*sizes], dim) if sizes else tensor.chunk(len(targets), dim)
        return [*map(on, targets, parts)]

    def gather(tensors: Sequence[Tensor], dim: int, target: int | None) -> Tensor:
        return torch.cat([on(target, tensor) for tensor in tensors], dim)

    def broadcast(tensor: Tensor, targets: Sequence[int]) -> list[Tensor]:
        return [on(target, tensor) for target in targets]

    def broadcast_coalesced(
        tensors: Sequence[Tensor], targets: Sequence[int], _buffer_size: int
    ) -> list[list[Tensor]]:
        return [[on(target, tensor.detach()) for tensor in tensors] for target in targets]

    def reduce_add(inputs: Sequence[Tensor], destination: Any = None) -> Tensor:
        first, *others = (on(devices.index_of(destination), tensor) for tensor in inputs)
        return sum(others, first.clone())

    def reduce_add_coalesced(
        inputs: Sequence[Sequence[Tensor]], destination: Any = None, buffer_size: int = 0
    ) -> tuple[Tensor, ...]:
        return tuple(reduce_add(copies, destination) for copies in zip(*inputs))

    for function in scatter, gather, broadcast, broadcast_coalesced:
        setattr(torch._C, f"_{function.__name__}", function)
    torch.nn.parallel.comm.reduce_add = reduce_add
    torch.nn.parallel.comm.reduce_add_coalesced = reduce_add_coalesced

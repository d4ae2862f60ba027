"""CPU kernels for the five operators of SyncBatchNorm, which PyTorch has only for CUDA.

An input is [rows, channels, ...]. A statistic is [channels], in float32 at least.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

LIBRARY = torch.library.Library("aten", "IMPL")  # its kernels go when it does


def by_channel(tensor: Tensor) -> Tensor:
    """With the channels last, where statistics broadcast."""
    return tensor.movedim(1, -1).to(torch.promote_types(tensor.dtype, torch.float32))


def like_input(result: Tensor, x: Tensor) -> Tensor:
    return torch.empty_like(x).copy_(result.movedim(-1, 1))


def batch_norm_stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(by_channel(x).flatten(0, -2), 0, correction=0)
    return mean, torch.rsqrt(variance + eps)


def batch_norm_gather_stats_with_counts(
    _x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """The means and deviations are [ranks, channels]."""
    total = counts.to(means.dtype).sum()
    shares = counts.to(means.dtype).reshape(-1, 1) / total
    mean = (shares * means).sum(0)
    variance = (shares * (inverse_deviations.pow(-2) - eps + (means - mean).square())).sum(0)
    for running, value in (running_mean, mean), (running_variance, variance * total / (total - 1)):
        if running is not None:
            running.copy_(momentum * value + (1 - momentum) * running)
    return mean, torch.rsqrt(variance + eps)


def batch_norm_elemt(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse: Tensor,
    _eps: float,
) -> Tensor:
    y = (by_channel(x) - mean) * (inverse if weight is None else inverse * weight)
    return like_input(y if bias is None else y + bias, x)


def batch_norm_backward_reduce(
    dy: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Tensor | None, *_wanted: bool
) -> tuple[Tensor, ...]:
    """The two sums that the ranks add up, and the gradients of the weight and the bias."""
    plain = by_channel(dy).flatten(0, -2).sum(0)
    centred = (by_channel(dy) * (by_channel(x) - mean)).flatten(0, -2).sum(0)
    dtype = plain.dtype if weight is None else weight.dtype
    return plain, centred, (centred * inverse).to(dtype), plain.to(dtype, copy=True)


def batch_norm_backward_elemt(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    projection = plain + (by_channel(x) - mean) * centred * inverse.square()
    scale = inverse if weight is None else inverse * weight
    return like_input((by_channel(dy) - projection / counts.sum()) * scale, x)


def as_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*arguments: Any) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
            return function(*arguments)

    return kernel


def install_batch_norm() -> None:
    for function in (
        batch_norm_stats,
        batch_norm_gather_stats_with_counts,
        batch_norm_elemt,
        batch_norm_backward_reduce,
        batch_norm_backward_elemt,
    ):
        LIBRARY.impl(function.__name__, as_kernel(function), "CPU")

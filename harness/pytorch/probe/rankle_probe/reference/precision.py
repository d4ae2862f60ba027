"""Has a program compute eagerly and in single precision, so that rounding hides no error."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from .. import internals
from ..guard import Call, Guard
from ..imports import after_import

HALVES = (torch.float16, torch.bfloat16)
# Not those that read bytes as a dtype, such as `view` and `frombuffer`.
CASTS = frozenset("to type empty zeros ones full empty_like zeros_like new_empty new_zeros".split())


def compute_in_single_precision(guard: Guard) -> None:
    enable = torch.set_autocast_enabled
    torch.set_autocast_enabled = lambda *call: enable(*call[:-1], False)
    internals.disable_compiler()
    for package in internals.FSDP_PACKAGES:
        after_import(package, lambda name=package: guard.run(clear_policies, guard, name))  # type: ignore[misc]


def clear_policies(guard: Guard, package: str) -> None:
    def clear(call: Call, *_outcome: Any) -> None:
        fields = vars(call.positional[0])
        fields.update((key, None) for key, value in fields.items() if value in HALVES)

    for name in "MixedPrecision", "MixedPrecisionPolicy":
        if policy := getattr(sys.modules[package], name, None):
            guard.observe(policy, "__init__", after=clear)


def forbid_tf32() -> None:
    """A program may allow it at any time, so this comes before each forward pass."""
    torch.set_float32_matmul_precision("highest")
    cudnn = torch.backends.cudnn
    cudnn.allow_tf32 = False
    if hasattr(
        cudnn, "conv"
    ):  # from 2.9, where these would inherit `torch.backends.fp32_precision`
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"


def widened(
    function: Any, positional: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The same call, but that a cast to 16 bits gives 32."""

    def widen(value: Any) -> Any:
        return torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value

    name = getattr(function, "__name__", "")
    if name in ("half", "bfloat16"):
        return torch.Tensor.float, positional, named
    if name in CASTS:
        return function, tuple(map(widen, positional)), {k: widen(v) for k, v in named.items()}
    return function, positional, named


def drop_compression(on_own_hook: Callable[[], None]) -> None:
    """PyTorch's communication hooks only compress. One of the program's may be the bug."""
    register = DistributedDataParallel.register_comm_hook

    def register_unless_lossy(ddp: Any, state: Any, hook: Any) -> None:
        source = getattr(hook, "__module__", None) or ""
        if not source.endswith((".default_hooks", ".powerSGD_hook", ".quantization_hooks")):
            on_own_hook()
            register(ddp, state, hook)

    DistributedDataParallel.register_comm_hook = register_unless_lossy


def take_no_batch_statistics(module: torch.nn.Module, _depth: int) -> None:
    """BatchNorm's would depend on which rows share a rank, and a microbatch."""
    if not internals.is_batch_norm(module):
        return
    module.training = False
    if module.running_mean is None:
        like = torch.empty(0) if module.weight is None else module.weight
        zeros = torch.zeros(module.num_features, dtype=like.dtype, device=like.device)
        module.running_mean, module.running_var = zeros, zeros + 1

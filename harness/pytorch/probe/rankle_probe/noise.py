"""Rounding noise for an extra run. How far it moves the run sets the tolerances."""

from __future__ import annotations

from typing import Any

import torch

from . import internals
from .guard import Guard
from .tensors import is_plain

# Noise enters only between modules, so it stands for all the roundings within one. A kernel in 16
# bits accumulates in 32, and so rounds once.
ROUNDING_UNITS = 8


def is_half(tensor: torch.Tensor) -> bool:
    return bool(tensor.element_size() <= 2)


def floats_of(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """This rank's part, on the same memory. None unless it has plain floating-point numbers."""
    if tensor is None or not tensor.is_floating_point() or tensor.element_size() < 2:
        return None
    local = internals.local_part(tensor.detach())
    return local if is_plain(local) and not local.is_nested and local.numel() else None


def size_of_terms(numbers: torch.Tensor) -> torch.Tensor:
    """An element that is a sum is uncertain by the size of its terms, and not only by its own."""
    sizes = numbers.abs().nan_to_num(0, 0, 0)
    return sizes + sizes.mean() * (sizes != 0)


class Noise:
    """Seeds start at 1, and each even one mirrors the one before it.

    So if a value lies within rounding of a kink, such as ReLU's, one run of a pair crosses it.
    """

    def __init__(self, guard: Guard, seed: int) -> None:
        self.guard = guard
        self.sign = 1 if seed % 2 else -1
        # The program's own generator stays as it is. Parameters have one to themselves, so that
        # replicas get the same noise even where the ranks' batches have other shapes.
        pair = (seed + 1) // 2
        self.for_outputs = torch.Generator().manual_seed(2 * pair)
        self.for_parameters = torch.Generator().manual_seed(2 * pair + 1)

    def install(self) -> None:
        torch.nn.modules.module.register_module_forward_hook(self.after_forward)

    def after_forward(self, module: torch.nn.Module, _arguments: Any, output: Any) -> Any:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return None
        return self.guard.run(self.disturb_output, output, bool(internals.own_weights(module)))

    def units_like(self, numbers: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """Each element is within one rounding unit of 0."""
        draws = torch.rand(numbers.shape, generator=generator, device="cpu", dtype=torch.float32)
        return (2 * draws - 1).to(numbers) * (self.sign * torch.finfo(numbers.dtype).eps)

    def like(self, numbers: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        return self.units_like(numbers, generator) * (1 if is_half(numbers) else ROUNDING_UNITS)

    def disturb(self, tensor: torch.Tensor | None, is_sum: bool = False) -> torch.Tensor | None:
        if tensor is None or floats_of(tensor) is None:
            return tensor
        change = tensor.detach().clone()
        numbers = internals.local_part(change)
        sizes = size_of_terms(numbers) if is_sum and not is_half(numbers) else numbers
        numbers.copy_((self.like(numbers, self.for_outputs) * sizes).nan_to_num(0, 0, 0))
        return tensor + change

    def disturb_output(self, output: Any, is_sum: bool) -> Any:
        if type(output) is tuple:
            return tuple(self.disturb_output(part, is_sum) for part in output)
        if not isinstance(output, torch.Tensor):
            return output
        disturbed = self.disturb(output, is_sum)
        if disturbed is not None and disturbed is not output and disturbed.requires_grad:
            disturbed.register_hook(lambda gradient: self.guard.run(self.disturb, gradient))
        return disturbed

    def disturb_gradients(self, tensors: list[torch.Tensor]) -> None:
        for numbers in (floats_of(tensor.grad) for tensor in tensors):
            if numbers is not None:
                numbers += self.like(numbers, self.for_parameters) * size_of_terms(numbers)

    def disturb_weights(self, tensors: list[torch.Tensor]) -> None:
        """For the rounding of an update. In 16 bits, this would drown the update itself."""
        for numbers in (floats_of(tensor) for tensor in tensors if tensor.grad is not None):
            if numbers is not None and not is_half(numbers):
                numbers += self.units_like(numbers, self.for_parameters) * numbers

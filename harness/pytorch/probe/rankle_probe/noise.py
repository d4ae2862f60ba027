"""Rounding noise for a run on one rank. How far it moves the parameters sets the tolerances."""

from __future__ import annotations

from typing import Any

import torch

from .guard import Guard
from .tensors import is_plain

# Noise enters only between modules, so it stands for all the roundings within one.
ROUNDING_UNITS = 8


class Noise:
    def __init__(self, guard: Guard, seed: int) -> None:
        self.guard = guard
        self.generator = torch.Generator().manual_seed(seed)  # the program's own stays as it is

    def install(self) -> None:
        torch.nn.modules.module.register_module_forward_hook(self.after_forward)

    def after_forward(self, _module: torch.nn.Module, _arguments: Any, output: Any) -> Any:
        return (
            None if torch.compiler.is_compiling() else self.guard.run(self.disturb_output, output)
        )

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        draws = torch.rand(tensor.shape, generator=self.generator, device="cpu").to(tensor)
        return (2 * draws - 1) * (ROUNDING_UNITS * torch.finfo(tensor.dtype).eps)

    def disturb(self, tensor: torch.Tensor | None) -> torch.Tensor | None:
        if tensor is None or not is_plain(tensor):
            return tensor
        return tensor * (1 + self.like(tensor))

    def disturb_output(self, output: Any) -> Any:
        if not isinstance(output, torch.Tensor):
            return None
        if not output.requires_grad or not output.is_floating_point() or torch.jit.is_tracing():
            return None
        output = self.disturb(output)
        output.register_hook(lambda gradient: self.guard.run(self.disturb, gradient))
        return output

    def disturb_gradients(self, tensors: list[torch.Tensor]) -> None:
        """An element that is a sum over rows is uncertain by the size of its terms, not its own."""
        for gradient in (tensor.grad for tensor in tensors):
            if gradient is not None and is_plain(gradient):
                gradient = gradient.detach()
                gradient += self.like(gradient) * gradient.abs().mean() * (gradient != 0)

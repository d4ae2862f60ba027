"""Whether the optimizers' steps do anything: their learning rates, and what they leave out."""

from __future__ import annotations

import numbers
import weakref
from typing import Any

import torch

from .. import internals
from ..guard import Guard
from ..locations import calls_so_far, users_line
from ..modules import Modules
from ..parameters import Parameters, parameters_of
from ..tensors import as_hex
from .check import Check
from .finiteness import Finiteness
from .left_out import LeftOut


def highest_rate(optimizer: torch.optim.Optimizer) -> float | None:
    """None if a group has none, as when the optimizer chooses its own."""
    rates: list[Any] = [group.get("lr") for group in optimizer.param_groups]
    rates = [r.item() if isinstance(r, torch.Tensor) and r.numel() == 1 else r for r in rates]
    return float(max(rates)) if rates and all(isinstance(r, numbers.Real) for r in rates) else None


class Updates(Check):
    name = "updates"

    def __init__(self, guard: Guard, parameters: Parameters, modules: Modules) -> None:
        super().__init__(guard, parameters, modules)
        self.left_out = LeftOut(guard, modules)
        self.finiteness = Finiteness(guard, modules)
        self.numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.optimizer_count = 0
        self.stepping: weakref.ref[torch.optim.Optimizer] | None = None

    def install(self) -> None:
        self.left_out.install()
        self.finiteness.install()

    def before_step(
        self, step: int, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]
    ) -> None:
        self.stepping = None if internals.is_recording() else weakref.ref(optimizer)
        if not self.stepping:
            return
        is_new = optimizer not in self.numbers
        if is_new:
            self.optimizer_count += 1
            self.numbers[optimizer] = self.optimizer_count
            self.left_out.note_held(optimizer)
        self.left_out.note_gradients(optimizer)
        rate = highest_rate(optimizer)
        self.channel.send(
            "update",
            optimizer=self.numbers[optimizer],
            is_new=is_new,
            rate="" if rate is None else as_hex([rate]),
            at=users_line(calls_so_far()) if rate is not None and rate <= 0 else "",
        )

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        """Only now are there gradients, if the step was given a closure."""
        optimizer = self.stepping() if self.stepping else None
        if optimizer is not None:
            held = parameters_of(optimizer)
            self.finiteness.after_step(held)
            self.left_out.after_step(step, optimizer)

    def before_exit(self) -> None:
        self.left_out.before_exit()

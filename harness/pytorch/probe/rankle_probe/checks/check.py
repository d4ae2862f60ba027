"""What a check is to the probe."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import torch

from ..guard import Guard
from ..modules import Modules
from ..parameters import Parameters

if TYPE_CHECKING:
    from ..channel import Extent


class Check:
    """The probe calls each method under the check's own guard, and its hooks must use that too."""

    name: ClassVar[str]

    def __init__(self, guard: Guard, parameters: Parameters, modules: Modules) -> None:
        self.guard = guard
        self.channel = guard.channel
        self.parameters = parameters
        self.modules = modules

    def note_gap(self, reason: str, extent: Extent = "whole") -> None:
        self.channel.note_gap(reason, [self.name], extent)

    def install(self) -> None:
        """Once, when torch has been imported."""

    def begin_rank(self) -> None:
        """The process has become a rank, or another rank. It may be a fork of one."""

    def before_step(
        self, step: int, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]
    ) -> None:
        """`tensors` are those of the optimizer's parameters that can be observed."""

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        """With the same tensors, now updated."""

    def between_steps(self, steps: int) -> None:
        """Rankle has been told that so many were taken. An extra run may pause here for good."""

    def before_exit(self) -> None:
        """Unless the process is killed, or calls os._exit."""

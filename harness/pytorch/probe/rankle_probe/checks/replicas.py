"""The norm of every replica after every step: one number that all its elements move."""

from __future__ import annotations

import torch

from ..guard import Guard
from ..modules import Modules
from ..parameters import MOST_SUMS, Parameter, Parameters
from ..tensors import as_hex, norms_of
from .check import Check


class Replicas(Check):
    name = "replicas"

    def __init__(self, guard: Guard, parameters: Parameters, modules: Modules) -> None:
        super().__init__(guard, parameters, modules)
        self.last_norms: dict[str, float] = {}

    def begin_rank(self) -> None:
        self.last_norms.clear()

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        known = [(tensor, self.parameters.of(tensor)) for tensor in tensors]
        if any(not about.holders and tensor.grad is not None for tensor, about in known):
            reason = "parameters that are not under DDP, and not all-reduced, are left out"
            self.note_gap(reason, "part")
        replicas = [(tensor, about) for tensor, about in known if len(about.holders) > 1]
        if replicas:
            names = [self.name_among_holders(about) for _, about in replicas]
            norms = norms_of([tensor for tensor, _ in replicas])
            steps = [about.updates for _, about in replicas]
            self.channel.send("replicas", names=names, steps=steps, norms=as_hex(norms))
            if len(self.last_norms) <= MOST_SUMS:
                self.last_norms.update(zip(names, norms))

    def before_exit(self) -> None:
        """A rank that has stopped stepping sends nothing that could differ, but for these."""
        if self.last_norms:
            names = [f"{name}, after its last step," for name in self.last_norms]
            self.channel.send("last", names=names, norms=as_hex([*self.last_norms.values()]))

    def name_among_holders(self, parameter: Parameter) -> str:
        """Pipeline stages may use one name for different parameters."""
        if len(parameter.holders) == self.channel.identity.size:
            return parameter.name
        return f"{parameter.name} (in the group of rank {min(parameter.holders)})"

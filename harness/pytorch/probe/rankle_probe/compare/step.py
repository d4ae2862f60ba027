"""What one rank has seen in one step."""

from __future__ import annotations

import collections
from typing import Any

import torch

from .. import internals
from ..modules import Modules
from .sketch import Reading

MOST_OF_A_KIND = 2048


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    for name, child in module.named_children():
        if internals.is_wrapped_by(module, name):
            return unwrapped(child)
    return module


class Step:
    """Training forwards, and the calls of optimizers that follow them."""

    def __init__(self, modules: Modules) -> None:
        self.modules = modules
        self.readings: dict[tuple[str, str], Reading] = {}  # by kind and name, as they came
        self.counts: collections.Counter[str] = collections.Counter()  # by kind
        self.is_cut = False  # whether a kind had too many
        self.models: dict[torch.nn.Module, None] = {}  # that no other module called
        self.weighed: set[torch.nn.Module] = set()
        self.owners: dict[str, list[torch.nn.Module]] = {}  # by name
        self.stepped: set[int] = set()  # the ids of the tensors that optimizers have updated

    def name_of(self, module: torch.nn.Module, attribute: str = "") -> str:
        """The same under any wrapper. A second model's "0.weight" is "0.weight #2"."""
        module = unwrapped(module)
        if attribute or self.modules.paths.get(module):
            name = self.modules.name_of(module, attribute)
        elif next(module.children(), None) is not None:
            name = "the model"
        else:
            name = type(module).__name__.replace("FSDP", "", 1)
        owners = self.owners.setdefault(name, [])
        if module not in owners:
            owners.append(module)
        return name if owners[0] is module else f"{name} #{owners.index(module) + 1}"

    def reading(self, kind: str, name: str) -> Reading:
        """Past the limit, it is one that is thrown away."""
        if (kind, name) not in self.readings:
            if self.counts[kind] == MOST_OF_A_KIND:
                self.is_cut = True
                return Reading()
            self.counts[kind] += 1
            self.readings[kind, name] = Reading()
        return self.readings[kind, name]

    def add(self, kind: str, name: str, tensor: torch.Tensor | None) -> None:
        if tensor is not None:
            self.reading(kind, name).add(tensor, name)

    def fields(self) -> dict[str, Any]:
        readings = self.readings.items()
        return {
            "readings": [
                {"kind": kind, "name": name, **r.fields()} for (kind, name), r in readings
            ],
            "is_cut": self.is_cut,
        }

"""The models that a rank calls: where each weight is in them, and how they were called."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from ... import internals
from ...modules import LONGEST_NAME
from ...tensor_map import TensorMap
from .series import Scope, is_due, period_for


@dataclass
class Model:
    kind: str = ""  # the name of its class, without wrappers
    size: int = 0  # in modules
    period: int = 1
    mesh: tuple[int, ...] = ()  # of the DTensors that its forward computes with
    has_buffers: bool = False
    has_weights: bool = False

    def scope(self) -> Scope:
        """Of its plain tensors, unless more is known of them."""
        return Scope("beside", self.mesh) if len(self.mesh) > 1 else Scope()


class Place(NamedTuple):
    model: Model
    path: str  # ends in a dot, unless it is empty
    number: int  # among the modules of its model

    def is_due(self, step: int) -> bool:
        return is_due(step, self.number, self.model.period)

    def name_of(self, attribute: str) -> str:
        return (self.path + attribute)[-LONGEST_NAME:]


class Owner(NamedTuple):
    module: weakref.ref[torch.nn.Module]
    attribute: str


class Models:
    """A module belongs to the largest model that has been called with it inside."""

    def __init__(self) -> None:
        self.places: weakref.WeakKeyDictionary[Any, Place] = weakref.WeakKeyDictionary()
        self.owners: TensorMap[Owner] = TensorMap()
        self.called: weakref.WeakSet[Any] = weakref.WeakSet()
        self.passes = 0  # calls of a model for training
        # Whether each DDP's last forward asked for a reduction, until the step that uses it.
        self.syncs: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    def learn(self, root: torch.nn.Module) -> None:
        if root in self.places:
            return
        model = Model(type(root).__name__, sum(1 for _ in root.modules()))
        seen: set[int] = set()

        def visit(module: torch.nn.Module, path: str) -> None:
            if id(module) in seen:
                return
            seen.add(id(module))
            model.kind = model.kind if path else type(module).__name__
            model.has_buffers = model.has_buffers or bool(internals.own_buffers(module))
            if module not in self.places or self.places[module].model.size < model.size:
                self.places[module] = Place(model, path, len(seen))
            for attribute, tensor in module.named_parameters(recurse=False):
                self.owners.setdefault(tensor, Owner(weakref.ref(module), attribute))
            for name, child in module.named_children():
                visit(child, path if internals.is_wrapped_by(module, name) else f"{path}{name}.")

        visit(root, "")
        sizes = [0 if is_lazy(tensor) else tensor.numel() for tensor in root.parameters()]
        model.has_weights = bool(sizes)
        model.period = period_for(max(len(sizes), model.size), sum(sizes))

    def enter(self, module: torch.nn.Module, depth: int) -> None:
        if depth == 0:
            self.learn(module)
            is_training = module.training and torch.is_grad_enabled()
            if (
                is_training
                and self.places[module].model.has_weights
                and not internals.is_in_backward()
            ):
                self.passes += 1
        if DistributedDataParallel in type(module).__mro__ and torch.is_grad_enabled():
            self.syncs[module] = module.require_backward_grad_sync

    def reduction_by(self, ddp: DistributedDataParallel) -> tuple[str, str]:
        """What became of its gradients in this step, and a parameter that had none."""
        if internals.is_in_forward_of(ddp):  # a module steps an optimizer of its own
            return "", ""
        if ddp not in self.syncs:
            return "" if internals.has_compiled() else "bypassed", ""
        if not self.syncs.pop(ddp):
            return "no_sync", ""
        if internals.awaits_first_reduction(ddp):
            return "", ""
        allows_unused = ddp.find_unused_parameters or ddp.static_graph
        if not allows_unused and any(
            t.grad is None for t in internals.parameters_under(ddp) if t.requires_grad
        ):
            for name, tensor in ddp.module.named_parameters():
                is_unused = tensor.requires_grad and tensor.grad is None
                if is_unused and name not in ddp.parameters_to_ignore:
                    return "unused", name[-LONGEST_NAME:]
        return "reduced", ""

"""What an optimizer shows of a step: gradients, settings, state, and the updated weights."""

from __future__ import annotations

from typing import Any

import torch

from .. import internals
from ..parameters import parameters_of
from .sketch import whole
from .step import Step

# Others, such as `foreach`, choose an implementation and no result.
SETTINGS = (
    *("lr", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov", "amsgrad"),
    *("maximize", "alpha", "rho", "centered", "lr_decay", "momentum_decay"),
)


def names_of(step: Step, tensors: list[torch.Tensor]) -> dict[int, str]:
    """By id, of those that are whole weights, and not the flat shards of FSDP1 or of ZeRO."""
    held = set(map(id, tensors))
    names: dict[int, str] = {}
    has_shards = any(map(internals.is_flat, tensors))
    for module in (module for model in step.models for module in model.modules()):
        for attribute, weight in step.modules.weights_of(module).items():
            if id(weight) in held and not internals.is_flat(weight):
                names.setdefault(id(weight), step.name_of(module, attribute))
            has_shards = has_shards or (weight.requires_grad and id(weight) not in held)
    for index, tensor in enumerate(t for t in tensors if id(t) not in names and not has_shards):
        names[id(tensor)] = name = f"parameter {len(step.stepped) + index}"
        step.add("weight", name, whole(tensor))  # which no module has shown
    return names


def add_to_total(step: Step, kind: str, total: str, name: str | None, tensor: torch.Tensor) -> None:
    """Of a total with a shard in it, only the norm can be compared, and its `layout` says so."""
    reading = step.reading(kind, total)
    reading.add(tensor, name)
    reading.layout |= name is None


def read_gradients(step: Step, tensors: list[torch.Tensor], names: dict[int, str]) -> None:
    """The last weight comes first, as in the backward pass. No gradient counts as zeros."""
    for tensor in reversed(tensors):
        name = names.get(id(tensor))
        if tensor.requires_grad or tensor.grad is not None:
            gradient = whole(torch.zeros_like(tensor) if tensor.grad is None else tensor.grad)
            if gradient is not None:
                add_to_total(step, "norm", "all gradients", None, gradient)
                if name:
                    step.add("gradient", name, gradient)


def add_number(step: Step, kind: str, name: str, value: Any) -> None:
    """The sketch is the least and the greatest value, since runs may group parameters otherwise."""
    if isinstance(value, (int, float)) or (torch.is_tensor(value) and value.numel() == 1):
        reading, number = step.reading(kind, name), float(value)
        known = [*reading.ordered[:2], number] if reading.count else [number]
        reading.ordered[:2] = min(known), max(known)
        reading.squares = max(x * x for x in known)
        reading.count, reading.unit = 1, torch.finfo(torch.float32).eps


def read_settings(step: Step, optimizer: torch.optim.Optimizer) -> None:
    for group in (group for group in optimizer.param_groups if group["params"]):
        for key in SETTINGS:
            value = group.get(key)
            if isinstance(value, (tuple, list)):
                for index, part in enumerate(value):
                    add_number(step, "setting", f"{key}[{index}]", part)
            else:
                add_number(step, "setting", key, value)


def read_state(step: Step, optimizer: torch.optim.Optimizer, names: dict[int, str]) -> None:
    """As the step finds it. ZeroRedundancyOptimizer keeps it in an optimizer within."""
    holder = getattr(optimizer, "optim", optimizer)
    for tensor in parameters_of(holder):
        for key, value in holder.state.get(tensor, {}).items():
            if key == "step":
                add_number(step, "counter", key, value)
            elif torch.is_tensor(value) and value.is_floating_point():
                numbers = whole(value)
                if numbers is not None:
                    add_to_total(step, "state", str(key), names.get(id(tensor)), numbers)


def read_updates(step: Step, tensors: list[torch.Tensor], names: dict[int, str]) -> None:
    for tensor in tensors:
        numbers = whole(tensor) if internals.is_dtensor(tensor) or id(tensor) in names else None
        if id(tensor) in names:
            step.add("updated", names[id(tensor)], numbers)


def read_statistics(step: Step) -> None:
    """BatchNorm's, which a checkpoint must restore though training never reads them."""
    for module in (module for model in step.models for module in model.modules()):
        if internals.is_batch_norm(module):
            for attribute, buffer in module.named_buffers(recurse=False):
                if buffer.is_floating_point() and not internals.is_dtensor(buffer):
                    step.add("updated", step.name_of(module, attribute), whole(buffer))

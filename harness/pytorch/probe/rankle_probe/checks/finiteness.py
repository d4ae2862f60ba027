"""Where the value came from that has made a weight not finite.

Masks hold -inf, a GradScaler skips its overflows, and a program may skip a bad batch. So nothing is
told until a step has spoilt a weight. Until then, each step notes its first suspect value.
"""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import torch

from .. import internals
from ..guard import Guard
from ..locations import calls_so_far, users_line
from ..modules import ANY_DEPTH, Forward, Modules, Watcher
from ..tensors import numbers_of
from ..values import in_backward_of, tensors_of

# A step's first outputs are read at once if they are small, and their gradients too. Of the others,
# those that autograd has kept are read only if the model's own output is suspect.
FIRST_OUTPUTS = 12
SMALL = 1 << 13
MOST_MODULES = 4096
# After its first steps, a model with more modules than this is followed only down to its blocks.
FIRST_STEPS = 8
MANY_MODULES = 64
# Of the weights, each step reads the next few, unless it has a suspect.
WEIGHTS_PER_STEP = 4
ELEMENTS_PER_STEP = 1 << 17


class Suspect(NamedTuple):
    what: str  # "input", "activation", "weight", "output", "output_gradient", "gradient", "update"
    name: str
    value: str
    at: str


def flaw_in(tensor: torch.Tensor | None, counts_negative: bool = False) -> str:
    """One of "NaN", "inf", and "-inf" if that counts. Empty if it has none."""
    numbers = numbers_of(tensor) if tensor is not None and tensor.is_floating_point() else None
    if numbers is None or numbers.element_size() == 1 or math.isfinite(numbers.sum().item()):
        return ""
    highest = numbers.max().item()
    if math.isnan(highest) or highest == math.inf:
        return "NaN" if math.isnan(highest) else "inf"
    return "-inf" if counts_negative and numbers.min().item() == -math.inf else ""


def first_of(tree: Any) -> torch.Tensor | None:
    first = tree[0] if type(tree) is tuple and tree else tree
    return first if isinstance(first, torch.Tensor) else None


def depth_of_blocks(model: torch.nn.Module) -> int:
    """The greatest depth of calls down to which it has few modules, or else that of many blocks."""

    def called_by(module: torch.nn.Module) -> list[torch.nn.Module]:
        lists = torch.nn.ModuleList, torch.nn.ModuleDict  # which are never called themselves
        parts = (called_by(c) if isinstance(c, lists) else [c] for c in module.children())
        return [child for part in parts for child in part]

    level, count, depth = [model], 0, 0
    while level := [child for module in level for child in called_by(module)]:
        if count + len(level) > MANY_MODULES:
            return depth if count > MANY_MODULES // 8 else depth + 1
        count, depth = count + len(level), depth + 1
    return ANY_DEPTH


class Finiteness:
    def __init__(self, guard: Guard, modules: Modules) -> None:
        self.guard = guard
        self.channel = guard.channel
        self.modules = modules
        self.is_watching = self.has_told = False
        self.outputs = 0  # in this step
        # Of the model's present call: each module, and weak references to its input and output.
        self.traces: list[tuple[torch.nn.Module, Any, Any]] = []
        self.suspect: Suspect | None = None
        self.models: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # of depths
        self.next_weight = self.steps = 0

    def install(self) -> None:
        self.modules.watch(Watcher(self.guard, self.begin, self.leave))

    def begin(self, module: torch.nn.Module) -> int:
        is_wanted = torch.is_grad_enabled() and not self.has_told and not self.suspect
        self.is_watching = (
            is_wanted and not internals.is_in_backward() and not internals.is_recording()
        )
        if not self.is_watching:
            return 0
        if module not in self.models:
            self.models[module] = depth_of_blocks(module)
        return ANY_DEPTH if self.steps < FIRST_STEPS else self.models[module]

    def leave(self, forward: Forward) -> None:
        if not self.is_watching:
            return
        output = first_of(forward.output)
        if forward.depth == 0:
            for tensor in tensors_of(forward.output)[:2]:
                self.examine(forward, tensor)
        elif output is not None:
            self.outputs += 1
            if self.outputs <= FIRST_OUTPUTS and output.numel() <= SMALL and output.is_cpu:
                self.examine(forward, output)
            elif len(self.traces) < MOST_MODULES:
                given = first_of(forward.arguments)
                reference = None if given is None else weakref.ref(given)
                self.traces.append((forward.module, reference, weakref.ref(output)))
        if forward.depth == 0 or self.suspect:
            self.is_watching = False
            self.traces.clear()

    def examine(self, forward: Forward, output: torch.Tensor) -> None:
        if self.suspect:
            return
        if flaw_in(output):
            given = next(iter(tensors_of((forward.arguments, forward.named))), None)
            self.suspect = self.earliest() or self.blame(forward.module, given, output)
        elif output.requires_grad:
            name = self.modules.name_of(forward.module)

            def hook(gradients: Any) -> None:
                for gradient in () if self.suspect or internals.is_recording() else gradients:
                    if value := flaw_in(gradient, counts_negative=True):
                        at = users_line(calls_so_far())
                        self.suspect = Suspect("output_gradient", name, value, at)

            in_backward_of(self.guard, output, hook)

    def earliest(self) -> Suspect | None:
        for module, *references in self.traces:
            given, output = map(internals.referent_of, references)
            if flaw_in(given) or flaw_in(output):
                return self.blame(module, given, output)
        return None

    def blame(
        self, module: torch.nn.Module, given: torch.Tensor | None, output: torch.Tensor | None
    ) -> Suspect:
        name, at = self.modules.name_of(module), users_line(calls_so_far())
        is_in_place = given is output
        if given is not None and (value := flaw_in(given, counts_negative=True)):
            is_computed = given.requires_grad or is_in_place
            return Suspect("activation" if is_computed else "input", name, value, at)
        for attribute, weight in self.modules.weights_of(module).items():
            if value := flaw_in(weight):
                return Suspect("weight", self.modules.name_of(module, attribute), value, at)
        return Suspect("output", name, flaw_in(output), at)

    def due(self, held: list[torch.Tensor]) -> list[torch.Tensor]:
        """A flaw in backward spreads to the first layer, so that one is always among them."""
        chosen, elements = [tensor for tensor in held[:2] if tensor.numel() <= SMALL], 0
        for _ in range(min(len(held), WEIGHTS_PER_STEP)):
            if elements < ELEMENTS_PER_STEP:
                self.next_weight += 1
                chosen.append(held[self.next_weight % len(held)])
                elements += chosen[-1].numel()
        return chosen

    def name_of(self, weight: torch.Tensor) -> str:
        for model in self.models:
            for module in model.modules():
                for attribute, tensor in internals.own_parameters(module).items():
                    if tensor is weight:
                        return self.modules.name_of(module, attribute)
        return "a parameter of the optimizer"

    def after_step(self, held: list[torch.Tensor]) -> None:
        suspect, self.suspect, self.outputs = self.suspect, None, 0
        self.steps += 1
        held = [] if self.has_told else [tensor for tensor in held if tensor.grad is not None]
        if not any(map(flaw_in, held if suspect else self.due(held))):
            return
        self.has_told = True
        weight = next(filter(flaw_in, reversed(held)))  # the nearest to where backward began
        name, at = self.name_of(weight), users_line(calls_so_far())
        if not suspect:
            value = flaw_in(weight.grad, counts_negative=True)
            suspect = Suspect("gradient" if value else "update", name, value or flaw_in(weight), at)
        self.channel.send("not_finite", weight=name, **suspect._asdict())

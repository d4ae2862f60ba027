"""Where the value came from that has made a weight not finite.

Masks hold -inf, a GradScaler skips its overflows, and a program may skip a bad batch. So nothing is
told until a step has spoilt a weight. Until then, each step notes its first suspect value.
"""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import torch
from torch.utils.weak import TensorWeakRef

from .. import internals
from ..guard import Guard
from ..locations import calls_so_far, users_line
from ..modules import Forward, Modules
from ..values import in_backward_of, is_recording, numbers_of, tensors_of

# In each step, so many small outputs are read at once, and their gradients too. Of the others,
# those that autograd has kept are read only if the model's own output is suspect.
SMALL_OUTPUTS = 16
SMALL = 1 << 13
MOST_MODULES = 4096
# Of the weights, each step reads the next few, unless it has a suspect.
WEIGHTS_PER_STEP = 16
ELEMENTS_PER_STEP = 1 << 19


class Suspect(NamedTuple):
    what: str  # "input", "activation", "weight", "output", "output_gradient", "gradient", "update"
    name: str
    value: str
    at: str


class Trace(NamedTuple):
    module: torch.nn.Module
    given: TensorWeakRef | None
    output: TensorWeakRef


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
    first = tree[0] if isinstance(tree, tuple) and tree else tree
    return first if isinstance(first, torch.Tensor) else None


class Finiteness:
    def __init__(self, guard: Guard, modules: Modules) -> None:
        self.guard = guard
        self.channel = guard.channel
        self.modules = modules
        self.is_watching = self.has_told = False
        self.small_outputs = 0  # in this step
        self.traces: list[Trace] = []  # of the call of a model that is under way
        self.suspect: Suspect | None = None
        self.models: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        self.next_weight = 0

    def install(self) -> None:
        self.modules.before_forward(self.guard, self.enter)
        self.modules.after_forward(self.guard, self.leave)

    def enter(self, module: torch.nn.Module, depth: int) -> None:
        if depth == 0:
            is_wanted = torch.is_grad_enabled() and not self.has_told and not self.suspect
            self.is_watching = is_wanted and not internals.is_in_backward() and not is_recording()
            if self.is_watching:
                self.models.add(module)

    def leave(self, forward: Forward) -> None:
        if not self.is_watching:
            return
        given, output = first_of(forward.arguments), first_of(forward.output)
        if forward.depth == 0:
            for tensor in tensors_of(forward.output)[:2]:
                self.examine(forward, tensor)
        elif output is not None:
            if self.small_outputs < SMALL_OUTPUTS and output.is_cpu and output.numel() <= SMALL:
                self.small_outputs += 1
                self.examine(forward, output)
            elif len(self.traces) < MOST_MODULES:
                reference = None if given is None else TensorWeakRef(given)
                self.traces.append(Trace(forward.module, reference, TensorWeakRef(output)))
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
                for gradient in () if self.suspect or is_recording() else gradients:
                    if value := flaw_in(gradient, counts_negative=True):
                        at = users_line(calls_so_far())
                        self.suspect = Suspect("output_gradient", name, value, at)

            in_backward_of(self.guard, output, hook)

    def earliest(self) -> Suspect | None:
        for trace in self.traces:
            given, output = trace.given() if trace.given else None, trace.output()
            if flaw_in(given) or flaw_in(output):
                return self.blame(trace.module, given, output)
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
        suspect, self.suspect, self.small_outputs = self.suspect, None, 0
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

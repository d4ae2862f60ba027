"""What modules show of a step: inputs, outputs, weights, and gradients before any reduction."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable

import torch

from .. import internals
from ..guard import Guard
from ..modules import Forward
from ..noise import Noise
from ..tensor_map import TensorMap
from .sketch import hash_of, whole
from .step import Step, unwrapped


def draws_since(earlier: torch.Tensor | None, state: torch.Tensor) -> int:
    """0 if the generator has not moved, and otherwise a number that stands for its state."""
    if earlier is not None and torch.equal(earlier, state):
        return 0
    generator = torch.Generator()
    generator.set_state(state)
    return int(torch.randint(1, 2**31, (), generator=generator, device="cpu"))


class Forwards:
    """Evaluation is left out: a model that is called without gradients trains nothing."""

    def __init__(self, guard: Guard, step: Callable[[], Step]) -> None:
        self.guard = guard
        self.step = step  # the one that a training forward belongs to
        self.noise: Noise | None = None
        self.training = threading.local()  # `step` is that of the outermost call, or None
        self.names: TensorMap[str] = TensorMap()  # of the weights that have a hook
        self.state_at_entry: torch.Tensor | None = None  # of the generator
        self.state_after_step: torch.Tensor | None = None

    def enter(self, module: torch.nn.Module, depth: int) -> None:
        if depth == 0:
            is_training = torch.is_grad_enabled() and not internals.is_in_backward()
            is_training = is_training and not internals.is_inferring_pipeline_shapes()
            self.training.step = self.step() if is_training else None
            if is_training:
                self.training.step.models[module] = None
                self.state_at_entry = torch.get_rng_state()

    def leave(self, forward: Forward) -> None:
        step = getattr(self.training, "step", None)
        if step is None or forward.output is None:
            return
        with torch.no_grad():
            self.read_weights(step, forward.module, was_called=True)
            if forward.depth == 0:
                self.read_inputs(step, forward)
            if unwrapped(forward.module) is forward.module:
                self.read_output(step, forward)

    def read_weights(self, step: Step, module: torch.nn.Module, was_called: bool) -> None:
        """Also those of children that it uses without calling them, as attention does."""
        is_new = module not in step.weighed
        if not is_new and not was_called:
            return
        for attribute, weight in step.modules.weights_of(module).items():
            # Only a call proves that the other ranks of a DTensor's mesh are here too.
            if was_called or not internals.is_dtensor(weight):
                name = step.name_of(module, attribute)
                if ("weight", name) not in step.readings:
                    step.add("weight", name, whole(weight))
                self.hook_gradient(weight, name)
        step.weighed.add(module)
        if not internals.is_fsdp_unit(module):
            for child in module.children():
                if not internals.is_fsdp_unit(child):
                    self.read_weights(step, child, was_called=False)

    def hook_gradient(self, weight: torch.Tensor, name: str) -> None:
        def read(gradient: torch.Tensor | None) -> None:
            if gradient is not None:
                self.step().add("backward", name, whole(gradient))

        if weight.requires_grad and weight not in self.names:
            self.names[weight] = name
            weight.register_hook(functools.partial(self.guard.run, internals.outside_modes(read)))

    def read_inputs(self, step: Step, forward: Forward) -> None:
        """One that needs a gradient is some module's output, perhaps on another rank."""
        model = step.name_of(forward.module)
        assert self.state_at_entry is not None
        random = draws_since(self.state_after_step, self.state_at_entry)
        for argument, value in [*enumerate(forward.arguments), *sorted(forward.named.items())]:
            for index, tensor in enumerate(internals.tensors_in(value)):
                if not tensor.requires_grad:
                    name = f"{argument}[{index}]" if index else argument
                    self.read_rows(step, "input", f"argument {name} of {model}", tensor, random)

    def read_output(self, step: Step, forward: Forward) -> None:
        for tensor in internals.tensors_in(forward.output)[:1]:
            # The noise that the module is about to get stands for its own rounding.
            noisy = self.noise.disturb(tensor.detach()) if self.noise else None
            random = draws_since(self.state_at_entry, torch.get_rng_state())
            name = step.name_of(forward.module)
            self.read_rows(step, "output", name, tensor if noisy is None else noisy, random)

    def read_rows(self, step: Step, kind: str, name: str, value: torch.Tensor, random: int) -> None:
        tensor = whole(value)
        if tensor is not None:
            reading = step.reading(kind, name)
            reading.layout = hash_of(reading.layout, tuple(tensor.shape))
            reading.add(tensor, (name, self.guard.channel.identity.rank, reading.layout))
            reading.pool(tensor)
            reading.random += random

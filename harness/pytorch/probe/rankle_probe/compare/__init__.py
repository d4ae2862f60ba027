"""The observer of `rankle compare`. It sends sketches of all that each step computes.

Its settings are `steps`, after which the run pauses for good; `noise`, a seed or 0 for none; and
`noise_from`, the first step that gets noise.
"""

from __future__ import annotations

import torch

from ..checks.check import Check
from ..noise import Noise
from ..parameters import parameters_of
from . import optimizers
from .forwards import Forwards
from .step import Step


class Observer(Check):
    name = "reference"

    def install(self) -> None:
        settings = self.channel.settings.extra or {}
        self.most_steps = settings["steps"]
        self.noise_seed, self.noise_from = settings["noise"], settings["noise_from"]
        self.noise: Noise | None = None
        self.first_seed = torch.initial_seed()
        self.step = Step(self.modules)
        self.sent = 0
        self.tensors: list[torch.Tensor] = []  # of the optimizer that is stepping
        self.names: dict[int, str] = {}
        self.forwards = Forwards(self.guard, self.open_step)
        self.modules.before_forward(self.guard, self.forwards.enter)
        self.modules.after_forward(self.guard, self.forwards.leave)
        self.prepare_noise(0)

    def prepare_noise(self, step: int) -> None:
        if self.noise_seed and not self.noise and step >= self.noise_from:
            self.noise = self.forwards.noise = Noise(self.guard, self.noise_seed)
            self.noise.install()

    def open_step(self) -> Step:
        """A step ends only when the next begins, since ZeRO steps each group on its own."""
        if self.step.stepped:
            step, self.step = self.step, Step(self.modules)
            is_seeded = torch.initial_seed() != self.first_seed
            self.channel.send("observation", step=self.sent, is_seeded=is_seeded, **step.fields())
            self.sent += 1
        return self.step

    def before_step(
        self, step: int, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]
    ) -> None:
        self.tensors = parameters_of(optimizer)
        if not self.step.stepped.isdisjoint(map(id, self.tensors)):
            self.open_step()
        with torch.no_grad():
            if self.noise:
                self.noise.disturb_gradients(self.tensors)
            self.names = optimizers.names_of(self.step, self.tensors)
            optimizers.read_gradients(self.step, self.tensors, self.names)
            optimizers.read_settings(self.step, optimizer)
            optimizers.read_state(self.step, optimizer, self.names)

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        with torch.no_grad():
            if self.noise:
                self.noise.disturb_weights(self.tensors)
            optimizers.read_updates(self.step, self.tensors, self.names)
            if not self.step.stepped and self.channel.identity.rank == 0:
                optimizers.read_statistics(self.step)
        self.step.stepped.update(map(id, self.tensors))
        self.tensors = []
        self.forwards.state_after_step = torch.get_rng_state()
        self.prepare_noise(self.sent + 1)

    def between_steps(self, steps: int) -> None:
        """The step that has just been taken is not sent. Only here do all ranks pass together."""
        if self.sent >= self.most_steps:
            self.channel.pause()

    def before_exit(self) -> None:
        self.open_step()

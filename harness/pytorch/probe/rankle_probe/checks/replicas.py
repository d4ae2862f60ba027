"""Fingerprints of all that other ranks may hold copies of, and what would explain a difference."""

from __future__ import annotations

import weakref

import torch
from torch.utils.data import DistributedSampler

from .. import internals
from ..guard import Call, Guard
from ..modules import ANY_DEPTH, Forward, Modules, Watcher
from ..parameters import Parameters
from .check import Check
from .copies.buffers import Buffers
from .copies.forwarded import Forwarded
from .copies.models import Models
from .copies.series import FIRST_STEPS, Outbox
from .copies.stepped import Stepped

LATER_LOOKS = 31  # steps apart; it is odd, so that every module's turn comes


class Replicas(Check):
    name = "replicas"

    def __init__(self, guard: Guard, parameters: Parameters, modules: Modules) -> None:
        super().__init__(guard, parameters, modules)
        self.start_afresh()

    def start_afresh(self) -> None:
        self.outbox = Outbox(self.channel)
        self.models = Models()
        self.stepped = Stepped(self.outbox, self.parameters, self.models)
        self.forwarded = Forwarded(self.stepped)
        self.buffers = Buffers(self.guard, self.stepped)
        self.optimizer: weakref.ref[torch.optim.Optimizer] | None = None  # that is stepping
        self.steps = self.moment = self.exchanges_told = 0

    def install(self) -> None:
        self.modules.before_forward(self.guard, self.before_forward)
        self.modules.watch(Watcher(self.guard, self.depth_wanted, self.after_forward))
        self.guard.observe(DistributedSampler, "__iter__", before=self.note_sampler)
        self.guard.observe(torch.nn.Module, "load_state_dict", after=self.note_load)

    def note_load(self, call: Call, *_outcome: object) -> None:
        self.stepped.loading.after_load(call)

    def note_sampler(self, call: Call) -> None:
        self.stepped.has_split_data |= getattr(call.argument(0, "self"), "num_replicas", 1) > 1

    def begin_rank(self) -> None:
        self.start_afresh()

    def before_forward(self, module: torch.nn.Module, depth: int) -> None:
        if depth == 0 and internals.is_transforming():
            return
        self.models.enter(module, depth)
        if depth == 0 and self.steps == 0 and torch.is_grad_enabled():
            self.stepped.loading.before_training(module)
        self.buffers.before_forward(module, depth, self.steps)

    def depth_wanted(self, _model: torch.nn.Module) -> int:
        """The calls within cost time, and show nothing where optimizers hold all the weights."""
        is_look_due = self.steps <= FIRST_STEPS or self.steps % LATER_LOOKS == 0
        return ANY_DEPTH if self.forwarded.has_read or is_look_due else 0

    def after_forward(self, forward: Forward) -> None:
        if forward.depth == 0:
            self.buffers.stop_following()
        place = self.models.places.get(forward.module)
        is_idle = place and forward.depth > 0 and not place.is_due(self.steps - 1)
        if (is_idle and forward.module in self.models.called) or internals.is_transforming():
            return
        if place is None:  # called by a model that it is no part of
            self.models.learn(forward.module)
            place = self.models.places[forward.module]
        if forward.module not in self.models.called:
            self.models.called.add(forward.module)
            if place.model.has_buffers:
                self.buffers.learn(forward)
        self.forwarded.after_forward(forward, place, self.steps, self.moment)

    def before_step(
        self, step: int, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]
    ) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.stepped.before_step(optimizer)

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        optimizer = self.optimizer() if self.optimizer else None
        if optimizer is None:
            return
        stepper = self.stepped.after_step(optimizer)
        # Ranks are at one moment only if the same optimizer has just taken the same step.
        self.steps = step + 1
        self.moment = (self.steps << 20) + ((stepper.number & 15) << 16) + (stepper.steps & 0xFFFF)
        self.buffers.after_step(step, self.moment)
        self.send()

    def before_exit(self) -> None:
        self.parameters.guard.run(self.parameters.averaging.conclude)
        self.send()

    def send(self) -> None:
        if self.outbox.values:
            exchanges = list(self.parameters.exchanges.seen)[self.exchanges_told :]
            self.exchanges_told += len(exchanges)
            self.outbox.send(exchanges=exchanges, unused=self.stepped.unused)

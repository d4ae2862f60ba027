"""Ties the checks to a rank's life: joining the job, each optimizer step, and the end."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import internals
from .channel import Channel
from .checks import CHECKS
from .checks.check import Check
from .exits import Exits
from .graphs import observe_captures
from .guard import Guard
from .launch import Launch
from .modules import Modules
from .parameters import Parameters
from .shutdown import yield_before_shutdown
from .temporary import redirect_temporary_folders
from .tensor_map import allow_swaps


class Probe:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.modules = Modules(channel)
        self.parameters = Parameters(channel, self.modules)
        self.step_guard = Guard(channel, self.modules.guard.checks)
        self.checks: list[Check] = []
        self.steps = 0
        self.tensors: list[torch.Tensor] = []  # of the step that is being taken

    def install(self) -> None:
        guard = Guard(self.channel, self.channel.settings.checks, runs_in_captures=True)
        guard.run(observe_captures, guard)
        self.parameters.guard.run(self.parameters.install)
        self.modules.guard.run(self.modules.install)
        for kind in self.kinds_of_check():
            guard = Guard(self.channel, [kind.name])
            check = guard.run(kind, guard, self.parameters, self.modules)
            if check:
                guard.run(check.install)
                self.checks.append(check)
        # After the checks, so that its wrappers are outermost and a rank is known before it posts.
        # Only under a launcher does anything rest on that.
        is_launched = self.channel.settings.rank is None
        guard = Guard(self.channel, self.channel.settings.checks if is_launched else [])
        guard.run(Launch(guard, self.begin_rank).install)
        Exits(self.channel, lambda: self.tell_checks("before_exit")).install()
        self.step_guard.run(self.hook_steps)
        for install in allow_swaps, redirect_temporary_folders, yield_before_shutdown:
            guard = Guard(self.channel, [])
            guard.run(install, guard)

    def kinds_of_check(self) -> list[type[Check]]:
        """An extra run adds the `Observer` of the package that its purpose names."""
        settings = self.channel.settings
        kinds = [kind for kind in CHECKS if kind.name in settings.checks]
        if settings.extra:
            package = importlib.import_module(f".{settings.extra['purpose']}", __package__)
            kinds.append(package.Observer)
        return kinds

    def tell_checks(self, event: str, *arguments: Any) -> None:
        for check in self.checks:
            check.guard.run(getattr(check, event), *arguments)

    def begin_rank(self) -> None:
        self.steps = 0
        self.tell_checks("begin_rank")

    def hook_steps(self) -> None:
        def before(optimizer: torch.optim.Optimizer, *_call: Any) -> None:
            self.step_guard.run(internals.outside_modes(self.before_step), optimizer)

        def after(*_call: Any) -> None:
            self.step_guard.run(internals.outside_modes(self.after_step))

        register_optimizer_step_pre_hook(internals.uncompiled(before))
        register_optimizer_step_post_hook(internals.uncompiled(after))

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.channel.is_silent or internals.is_step_incidental():
            return
        if self.channel.is_asked_to_pause():
            self.channel.pause()
        self.tensors = self.parameters.guard.run(self.parameters.before_step, optimizer) or []
        self.tell_checks("before_step", self.steps, optimizer, self.tensors)

    def after_step(self) -> None:
        if self.channel.is_silent or internals.is_step_incidental():
            return
        tensors, self.tensors = self.tensors, []
        self.tell_checks("after_step", self.steps, tensors)
        self.parameters.guard.run(self.parameters.after_step, tensors)
        self.channel.send("step")
        self.steps += 1
        self.tell_checks("between_steps", self.steps)

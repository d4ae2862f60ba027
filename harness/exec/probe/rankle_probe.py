"""Rankle's probe. It tells what a rank does, and judges nothing."""

from __future__ import annotations

import atexit
import os
import re
import sys
import traceback
from types import TracebackType
from typing import Any

import torch
from rankle_channel import Channel, users_line
from rankle_collectives import Collectives
from rankle_ledger import Ledger
from rankle_noise import Noise
from rankle_parameters import Parameters
from rankle_samples import Samples
from rankle_shield import raise_shield
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

OPTIMIZER = torch.optim.Optimizer.__init__.__code__.co_filename
LOST_PEER = re.compile(r"Connection (closed|reset) by peer|Broken pipe|remote process exited")


def is_within_another_step() -> bool:
    """ZeRO's optimizer calls another's. A counter would go wrong when a step raises."""
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    return [(code.co_name, code.co_filename) for code in codes].count(("wrapper", OPTIMIZER)) > 1


class Probe:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.ledger = Ledger(channel)
        self.parameters = Parameters(channel, int(os.environ["WORLD_SIZE"]))
        self.samples = Samples(channel, self.parameters)
        note_sum = channel.guard(self.parameters.note_sum, "replicas")
        self.collectives = Collectives(self.ledger, note_sum)
        self.sampled_steps = int(os.environ["RANKLE_SAMPLED_STEPS"])
        # Set only in a run for reference: 0 for the exact one, or else the seed of its noise.
        self.reference = int(os.environ.get("RANKLE_REFERENCE", -1))
        self.noise = Noise(self.reference) if self.reference > 0 else None
        self.steps = 0
        self.tensors: list[torch.Tensor] = []  # of the step that is being taken
        self.report_failure = sys.excepthook

    def install(self) -> None:
        self.collectives.install()
        self.parameters.install()
        if self.sampled_steps:
            self.samples.install()
        if self.reference >= 0:
            shield = raise_shield()
            shield.cover(torch, "save", shield.save)
        if self.noise:
            self.noise.install()
        checks = "replicas", "reference"
        uncompiled = torch._disable_dynamo
        register_optimizer_step_pre_hook(uncompiled(self.channel.guard(self.before_step, *checks)))
        register_optimizer_step_post_hook(uncompiled(self.channel.guard(self.after_step, *checks)))
        sys.excepthook = self.on_failure
        atexit.register(self.channel.guard(self.on_exit))

    def before_step(self, optimizer: torch.optim.Optimizer, *_call: Any) -> None:
        if is_within_another_step():
            return
        self.tensors = self.parameters.before_step(optimizer)
        if self.steps < self.sampled_steps:
            self.samples.before_step(optimizer, self.tensors)
        if self.noise:
            self.noise.disturb_gradients(self.tensors)

    def after_step(self, *_call: Any) -> None:
        if is_within_another_step():
            return
        tensors, self.tensors = self.tensors, []
        self.parameters.after_step(tensors)
        if self.steps < self.sampled_steps:
            self.samples.after_step(tensors)
        self.ledger.tell("step")
        self.steps += 1
        if self.steps >= self.sampled_steps:
            self.samples.remove()
        if self.steps == self.sampled_steps and self.reference >= 0:
            os._exit(0)  # before it can save its model over the real run's

    def on_failure(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self.report_failure(kind, error, trace)
        if not self.channel.is_silent:
            cut_off_in = self.ledger.failed_ticket or self.ledger.last_ticket
            self.ledger.tell(
                "failure",
                message=f"{kind.__name__}: {error}"[:600],
                at=users_line(reversed(list(traceback.walk_tb(trace)))),
                ticket=cut_off_in if LOST_PEER.search(str(error)) else 0,
            )

    def on_exit(self) -> None:
        self.parameters.tell_last_norms()
        if self.ledger.last_ticket:
            self.ledger.tell("wait", ticket=0)
        self.channel.fall_silent()


def install() -> None:
    channel = Channel(os.environ["RANKLE_CHANNEL"])
    channel.guard(lambda: Probe(channel).install(), "collectives", "replicas", "reference")()

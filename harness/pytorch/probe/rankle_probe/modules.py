"""The modules that a rank calls: their names, and their weights as `forward` sees them.

Whatever shards a model, and whatever its optimizer holds, a module's `forward` is shown whole
weights, or else DTensors that know their place in the whole.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel

from . import internals
from .channel import Channel
from .guard import Guard

LONGEST_NAME = 72
ANY_DEPTH = 1 << 20


@dataclasses.dataclass
class Forward:
    """A call of a module that has just ended. Its weights are still gathered."""

    module: torch.nn.Module
    arguments: tuple[Any, ...]
    named: dict[str, Any]
    output: Any  # None if it raised
    depth: int  # 0 if no other module called it


class Watcher(NamedTuple):
    """Hooks around each outermost call. Those of the calls within it cost only when wanted."""

    guard: Guard
    begin: Callable[[torch.nn.Module], int]  # the depth of the deepest calls that `leave` is to see
    leave: Callable[[Forward], None]


class Depth(threading.local):
    value = 0


class Modules:
    """Serves several checks, so its failure is theirs. Compiled code shows no module.

    After a layer's arithmetic all our code runs cold, and costs some 20 microseconds. So a call
    within a model that is training is only counted, unless it is DDP's or some check asks for it.
    """

    def __init__(self, channel: Channel) -> None:
        # It only counts and names, and its depth must stay right through a capture.
        self.guard = Guard(
            channel, ("replicas", "reference", "data", "updates"), runs_in_captures=True
        )
        self.depth = Depth()
        self.paths: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self.on_entering: list[tuple[Guard, Callable[[torch.nn.Module, int], None]]] = []
        self.on_leaving: list[tuple[Guard, Callable[[Forward], None]]] = []
        self.watchers: list[Watcher] = []
        self.watching: list[tuple[Watcher, int]] = []  # with their depths, in the present call
        self.deepest = 0  # of those

    def install(self) -> None:
        enter = functools.partial(self.guard.run, internals.outside_modes(self.enter))
        leave = functools.partial(self.guard.run, internals.outside_modes(self.leave))
        depth = self.depth

        def count_or_enter(module: torch.nn.Module) -> None:
            if depth.value and module.training and not isinstance(module, DistributedDataParallel):
                depth.value += 1
            else:
                enter(module)

        def count_or_leave(module: torch.nn.Module, *call: Any) -> None:
            if depth.value > self.deepest + 1 and module.training:
                depth.value -= 1
            else:
                leave(module, *call)

        is_extra_run = self.guard.channel.settings.extra  # which needs every call
        hooks = (enter, leave) if is_extra_run else (count_or_enter, count_or_leave)
        internals.hook_modules(*hooks)

    def before_forward(self, guard: Guard, hook: Callable[[torch.nn.Module, int], None]) -> None:
        """`hook(module, depth)` runs before the module's own hooks, which gather its weights."""
        self.on_entering.append((guard, hook))

    def after_forward(self, guard: Guard, hook: Callable[[Forward], None]) -> None:
        """`hook` runs before the module's own hooks, which shard its weights again."""
        self.on_leaving.append((guard, hook))

    def watch(self, watcher: Watcher) -> None:
        self.watchers.append(watcher)

    def enter(self, module: torch.nn.Module) -> None:
        depth = self.depth.value
        self.depth.value += 1
        if not self.guard.channel.is_silent:
            if module not in self.paths:
                self.learn(module)
            for guard, hook in self.on_entering:
                guard.run(hook, module, depth)
            if depth == 0:
                self.watching = [(w, w.guard.run(w.begin, module) or 0) for w in self.watchers]
                self.deepest = max((deepest for _, deepest in self.watching), default=0)

    def leave(self, module: torch.nn.Module, arguments: Any, named: Any, output: Any) -> None:
        depth = self.depth.value = max(self.depth.value - 1, 0)
        if not self.guard.channel.is_silent:
            forward = Forward(module, arguments, named or {}, output, depth)
            for guard, hook in self.on_leaving:
                guard.run(hook, forward)
            for watcher, deepest in self.watching:
                if depth <= deepest:
                    watcher.guard.run(watcher.leave, forward)

    def learn(self, model: torch.nn.Module) -> None:
        """Names all that is in it. A module keeps the first name that it gets."""

        def visit(module: torch.nn.Module, path: str) -> None:
            self.paths.setdefault(module, path)
            for name, child in module.named_children():
                is_wrapped = internals.is_wrapped_by(module, name)
                visit(child, path if is_wrapped else f"{path}{name}.")

        visit(model, "")

    def name_of(self, module: torch.nn.Module, attribute: str = "") -> str:
        """As in the state dict of the bare model. Two models may use the same names."""
        name = (self.paths.get(module, "") + attribute).rstrip(".")
        return name[-LONGEST_NAME:] or type(module).__name__

    def weights_of(self, module: torch.nn.Module) -> dict[str, torch.Tensor]:
        """Its own, by attribute, without its children's. They are whole in `after_forward`."""
        return internals.own_weights(module)

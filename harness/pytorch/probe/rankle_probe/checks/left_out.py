"""Parameters that get gradients and are in no optimizer, and how they came to be left out.

Fine-tuning leaves a backbone out on purpose, and distillation a teacher. So this tells only of
those with a sign of an accident, which is the `sign` of its message.
"""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .. import internals
from ..guard import Call, Guard
from ..locations import calls_so_far, users_line
from ..modules import ANY_DEPTH, Forward, Modules, Watcher
from ..parameters import parameters_of
from ..tensors import norm_of, numbers_of
from ..values import sampled_bytes, tensors_of

MOST_HELD = 1 << 18
MOST_MODULES = 4096
MOST_FOLLOWED = 16  # parameters whose values are followed
LATER_LOOKS = 32  # steps apart


@dataclasses.dataclass
class Called:
    """A module that was called in a step that is looked at."""

    module: weakref.ref[torch.nn.Module]
    model: weakref.ref[torch.nn.Module]  # the outermost module of its call
    follows_a_model: bool = False  # that call was given what another has computed


@dataclasses.dataclass
class Followed:
    module: weakref.ref[torch.nn.Module]
    attribute: str
    name: str
    sign: str
    at: str
    since: int  # the step
    values: object
    has_moved: bool = False


def values_of(tensor: torch.Tensor | None) -> object:
    numbers = None if tensor is None else numbers_of(tensor)
    return None if numbers is None else (str(norm_of(numbers.reshape(-1))), sampled_bytes(numbers))


def is_looked_at(step: int) -> bool:
    return step < 8 or step % (4 if step < 64 else LATER_LOOKS) == 0


class LeftOut:
    def __init__(self, guard: Guard, modules: Modules) -> None:
        self.guard = guard
        self.channel = guard.channel
        self.modules = modules
        self.held: set[int] = set()  # by any optimizer, ever
        self.groups_made = 0
        self.optimizer_at = ""  # where the latest was made
        self.has_held_a_gradient = False
        self.registered = WeakIdKeyDictionary()  # by module and attribute: `groups_made` then
        self.frozen = WeakIdKeyDictionary()  # the same, when it was last seen frozen
        self.is_looking = True
        self.model: weakref.ref[torch.nn.Module] | None = None
        self.called: dict[int, Called] = {}  # in order, by the module's id
        self.followed: dict[tuple[int, str], Followed] = {}
        self.count = self.step = 0
        self.has_told = False

    def install(self) -> None:
        self.guard.observe(torch.optim.Optimizer, "add_param_group", after=self.after_new_group)

        def hook(module: torch.nn.Module, attribute: str, _tensor: Any) -> None:
            if not torch.compiler.is_compiling():
                self.guard.run(self.note_registration, module, attribute)

        torch.nn.modules.module.register_module_parameter_registration_hook(hook)
        self.modules.watch(Watcher(self.guard, self.begin, self.leave))

    def after_new_group(self, call: Call, *_outcome: Any) -> None:
        self.groups_made += 1
        self.optimizer_at = users_line(calls_so_far())
        self.note_groups(call.argument(0, "self").param_groups[-1:])

    def note_held(self, optimizer: torch.optim.Optimizer) -> None:
        self.note_groups(optimizer.param_groups)

    def note_groups(self, groups: list[dict[str, Any]]) -> None:
        if len(self.held) < MOST_HELD:
            self.held.update(id(tensor) for group in groups for tensor in group["params"])

    def note_registration(self, module: torch.nn.Module, attribute: str) -> None:
        """Within a forward, it is a wrapper that shows a parameter in another form."""
        if self.groups_made and self.modules.depth.value == 0 and not internals.is_in_backward():
            self.registered.setdefault(module, {})[attribute] = self.groups_made

    def begin(self, module: torch.nn.Module) -> int:
        is_wanted = self.is_looking and torch.is_grad_enabled() and not internals.is_in_backward()
        self.model = weakref.ref(module) if is_wanted else None
        return ANY_DEPTH if is_wanted else 0

    def leave(self, forward: Forward) -> None:
        if not self.model:
            return
        if len(self.called) < MOST_MODULES:
            called = Called(weakref.ref(forward.module), self.model)
            self.called.setdefault(id(forward.module), called)
        if forward.depth == 0 and any(map(internals.node_of, tensors_of(forward.arguments)[:1])):
            for called in self.called.values():
                called.follows_a_model |= called.model is self.model

    def note_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        """Both before a step, which may clear them, and after it, since it may compute them."""
        if not self.has_held_a_gradient:
            self.has_held_a_gradient = any(t.grad is not None for t in parameters_of(optimizer))

    def after_step(self, step: int, optimizer: torch.optim.Optimizer) -> None:
        self.step = step
        self.note_gradients(optimizer)
        if self.is_looking and len(self.held) < MOST_HELD:
            self.note_held(optimizer)
            self.look()
            self.tell()
        self.called.clear()
        self.is_looking = is_looked_at(step + 1)

    def before_exit(self) -> None:
        self.tell()

    def look(self) -> None:
        left_out: list[tuple[Called, torch.nn.Module, str, torch.Tensor]] = []
        trained: dict[int, int] = {}  # elements, by the id of the model
        tails: dict[int, list[torch.Tensor]] = {}  # left out after its last trained module
        is_first_trained: dict[int, bool] = {}  # unlike in fine-tuning
        untrained: dict[int, int] = {}
        for called in self.called.values():
            module, model = called.module(), id(called.model())
            own = {} if module is None else internals.own_parameters(module)
            for attribute, tensor in own.items():
                is_first_trained.setdefault(model, tensor.requires_grad and id(tensor) in self.held)
                if not tensor.requires_grad:
                    self.frozen.setdefault(module, {})[attribute] = self.groups_made
                elif id(tensor) in self.held:
                    trained[model] = trained.get(model, 0) + tensor.numel()
                    tails[model] = []
                elif tensor.is_leaf and tensor.grad is not None:
                    left_out.append((called, module, attribute, tensor))
                    tails.setdefault(model, []).append(tensor)
                    untrained[model] = untrained.get(model, 0) + tensor.numel()
        last_layers: set[int] = set()
        for model, tail in tails.items():
            is_all = len(tail) == sum(id(called.model()) == model for called, *_ in left_out)
            if is_all and sum(map(torch.numel, tail)) < trained.get(model, 0):
                last_layers.update(map(id, tail))
        members: dict[int, set[int]] = {}
        count = 0
        for called, module, attribute, tensor in left_out:
            root = called.model()
            if root is not None and id(root) not in members:
                members[id(root)] = {*map(id, root.modules())}
            is_beside_trained = id(root) in trained or called.follows_a_model
            if not self.has_held_a_gradient:
                sign = "replaced"
            elif self.frozen.get(module, {}).get(attribute) == self.groups_made:
                sign = "unfrozen" if is_beside_trained else ""
            elif not module.training or not is_beside_trained:
                sign = ""
            elif self.registered.get(module, {}).get(attribute) == self.groups_made:
                sign = "added"
            elif root is not None and id(module) not in members[id(root)]:
                sign = "unregistered"
            elif id(tensor) in last_layers:
                sign = "last"
            else:
                is_minor = untrained[id(root)] < trained.get(id(root), 0)
                sign = "between" if is_minor and is_first_trained[id(root)] else ""
            if sign:
                count += 1
                self.follow(module, attribute, sign, tensor)
        self.count = max(self.count, count)

    def follow(
        self, module: torch.nn.Module, attribute: str, sign: str, tensor: torch.Tensor
    ) -> None:
        key = id(module), attribute
        if key not in self.followed and len(self.followed) < MOST_FOLLOWED:
            name = self.modules.name_of(module, attribute)
            if sign == "unregistered" or name == attribute:
                name = f"{type(module).__name__}.{attribute}"
            values = values_of(tensor)
            if values is not None:
                self.followed[key] = Followed(
                    weakref.ref(module), attribute, name, sign, self.optimizer_at, self.step, values
                )

    def tell(self) -> None:
        """All that are followed. One that an optimizer has taken since counts as moved."""
        if self.has_held_a_gradient:  # so the first steps were merely idle
            self.followed = {k: f for k, f in self.followed.items() if f.sign != "replaced"}
        for own in self.followed.values():
            module = own.module()
            if module is not None and not own.has_moved:
                tensor = internals.own_parameters(module).get(own.attribute)
                own.has_moved = id(tensor) in self.held or values_of(tensor) != own.values
        if self.followed or self.has_told:
            self.has_told = True
            parameters = [
                {
                    "name": own.name,
                    "sign": own.sign,
                    "at": own.at,
                    "steps": self.step - own.since + 1,
                    "has_moved": own.has_moved,
                }
                for own in self.followed.values()
            ]
            self.channel.send("left_out", parameters=parameters, count=self.count)

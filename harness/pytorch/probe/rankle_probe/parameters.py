"""The parameters that a rank trains: their names, and which ranks hold copies of them."""

from __future__ import annotations

import collections
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import internals
from .averaging import Averaging
from .channel import Channel
from .exchanges import Exchanges
from .guard import Call, Guard
from .modules import LONGEST_NAME, Modules
from .tensor_map import TensorMap
from .tensors import is_plain, memory_of

MOST_PARAMETERS = 2048  # of one optimizer
MOST_SUMS = 4 * MOST_PARAMETERS


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


@dataclass
class Parameter:
    name: str = ""
    holders: tuple[int, ...] = ()  # the ranks whose copies must be equal
    updates: int = 0
    ddp: weakref.ref[DistributedDataParallel] | None = None  # that reduces its gradient
    was_frozen: bool = False  # when that was built, so that it reduces none after all


class Choice(NamedTuple):
    """Of an optimizer's tensors, kept for as long as it has the same ones."""

    ids: list[int]
    places: list[int]  # among them, of those whose numbers are simply there
    parameters: list[Parameter]  # of those


class Parameters:
    """Serves the checks that look at values, so its gaps and its failure are theirs."""

    def __init__(self, channel: Channel, modules: Modules) -> None:
        self.channel = channel
        self.modules = modules
        self.guard = Guard(channel, ("replicas", "reference"))
        self.known: TensorMap[Parameter] = TensorMap()
        self.uses_of_name: collections.Counter[str] = collections.Counter()
        self.summed: dict[Any, tuple[int, ...]] = {}  # since the last step, by memory
        self.ddps: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()
        self.has_summed_outside_backward = False  # since the last step
        self.transfers = 0  # operations that may have handed weights to other ranks
        self.choices: weakref.WeakKeyDictionary[Any, Choice] = weakref.WeakKeyDictionary()
        self.stepping: list[Parameter] = []
        self.averaging = Averaging(self.guard)
        self.exchanges = Exchanges(modules)

    def install(self) -> None:
        observe = self.guard.observe
        observe(DistributedDataParallel, "__init__", after=self.learn_model)
        observe(DistributedDataParallel, "__setstate__", after=self.learn_model)
        observe(DistributedDataParallel, "register_comm_hook", after=self.learn_hook)
        observe(dist.algorithms.Join, "__enter__", before=self.learn_join)
        self.modules.before_forward(self.guard, lambda *_call: self.averaging.conclude())

    def of(self, tensor: torch.Tensor) -> Parameter:
        return self.known.get(tensor) or self.known.setdefault(tensor, Parameter())

    def learn_names(self, module: torch.nn.Module) -> None:
        for name, tensor in module.named_parameters():
            parameter = self.of(tensor)
            parameter.name = parameter.name or name[-LONGEST_NAME:]

    def learn_model(self, call: Call, *_outcome: Any) -> None:
        ddp = call.argument(0, "self")
        self.learn_names(ddp.module)
        holders = tuple(dist.get_process_group_ranks(ddp.process_group))
        self.ddps.add(ddp)
        self.exchanges.data_parallel_groups.add(holders)
        for name, tensor in ddp.module.named_parameters():
            if name not in ddp.parameters_to_ignore:
                parameter = self.of(tensor)
                if parameter.updates and not parameter.holders:
                    self.channel.note_gap("each rank trains alone before DDP", ["reference"])
                parameter.holders, parameter.ddp = holders, weakref.ref(ddp)
                parameter.was_frozen = not tensor.requires_grad

    def learn_hook(self, call: Call, *_outcome: Any) -> None:
        if "localSGD" in getattr(call.argument(2, "hook"), "__name__", ""):
            self.channel.note_gap("local SGD lets them drift", ["replicas"])

    def learn_join(self, _call: Call) -> None:
        self.channel.note_gap("under Join, ranks take unequal steps", self.guard.checks)

    def note_operation(
        self, operator: tuple[str, str, str], call: dict[str, Any], members: tuple[int, ...]
    ) -> None:
        """A process group is about to run it. `operator` is a row of the collectives' table."""
        op, _, argument = operator
        part = call.get(argument, [])
        tensors = [part] if isinstance(part, torch.Tensor) else part
        if tensors and len(members) > 1:
            self.guard.run(
                self.learn_operation, op, tensors, members, call.get("dst", call.get("src"))
            )

    def learn_operation(
        self, op: str, tensors: list[torch.Tensor], members: tuple[int, ...], peer: int | None
    ) -> None:
        if op == "all_reduce":
            if len(self.summed) > MOST_SUMS:
                self.summed.clear()
            self.has_summed_outside_backward |= not internals.is_in_backward()
            self.summed.update((memory_of(t), members) for t in tensors if is_plain(t))
        self.transfers += op in ("broadcast", "scatter", "send") and tensors[0].is_floating_point()
        self.averaging.note(op, tensors)
        self.exchanges.note(op, tensors[0], members if peer is None else (members[peer],))

    def choose(self, optimizer: torch.optim.Optimizer, held: list[torch.Tensor]) -> Choice:
        choice, ids = self.choices.get(optimizer), [*map(id, held)]
        if choice is None or choice.ids != ids:
            places = [
                place
                for place, tensor in enumerate(held)
                if is_plain(tensor) and tensor.is_floating_point() and tensor.numel()
            ][:MOST_PARAMETERS]
            parameters = [self.of(held[place]) for place in places]
            choice = self.choices[optimizer] = Choice(ids, places, parameters)
        return choice

    def before_step(self, optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
        """The tensors to observe. One whose gradient was all-reduced is a replica, as in DDP."""
        self.averaging.conclude()
        held = parameters_of(optimizer)
        _, places, self.stepping = self.choose(optimizer, held)
        tensors = [held[place] for place in places]
        for index, tensor in enumerate(tensors):
            parameter = self.stepping[index]
            if parameter.updates == 0:
                name = parameter.name or f"parameter {index}"
                self.uses_of_name[name] += 1
                uses = self.uses_of_name[name]
                parameter.name = f"{name} #{uses}" if uses > 1 else name
            elif self.has_summed_outside_backward and memory_of(tensor) in self.summed:
                self.averaging.note_gap()
            if not parameter.holders and tensor.grad is not None and is_plain(tensor.grad):
                parameter.holders = self.summed.get(memory_of(tensor.grad), ())
        self.summed.clear()
        self.has_summed_outside_backward = False
        return tensors

    def after_step(self, tensors: list[torch.Tensor]) -> None:
        for parameter in self.stepping:
            parameter.updates += 1
        self.stepping = []
        self.averaging.watch(tensors)

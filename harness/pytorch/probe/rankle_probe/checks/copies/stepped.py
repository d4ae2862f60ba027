"""What an optimizer holds, read after its step: parameters, their gradients and its settings."""

from __future__ import annotations

import weakref
import zlib
from dataclasses import dataclass, field
from typing import Any

import torch

from ... import internals
from ...parameters import MOST_PARAMETERS, Parameters, parameters_of
from ...tensor_map import TensorMap
from ...tensors import fingerprint_of, is_varied, readable
from .loading import Loading
from .models import Models
from .series import Outbox, Scope, is_due, mesh_ranks, period_for, placement_scope

# Other entries of a group may be state that an optimizer keeps for one rank.
SETTINGS = ("lr", "weight_decay", "momentum", "betas", "eps", "dampening", "alpha", "nesterov")
SHARDS = "where a model is split by hand, a parameter that differs at once is taken for a shard"


@dataclass
class Weight:
    start: int  # its fingerprint before its first step
    is_varied: bool
    steps: int = 0
    holders: tuple[int, ...] | None = None  # as they were known when it was declared
    series: int = 0
    earlier: int = 0  # its series before it had these holders, whose copies may now rejoin
    tie: int = 0  # a second series, whose key is its start and not its name


@dataclass
class Stepper:
    """What is known of one optimizer."""

    number: int
    steps: int = 0
    passes: int = 0  # of all models, as of its last step
    ids: list[int] = field(default_factory=list)  # of its tensors
    weights: list[Weight | None] = field(default_factory=list)  # of the same, to save look-ups
    period: int = 1
    series: dict[str, int] = field(default_factory=dict)  # by setting


def numbers_in(setting: Any) -> list[float]:
    if isinstance(setting, (tuple, list)):
        return [number for part in setting for number in numbers_in(part)]
    is_scalar = isinstance(setting, torch.Tensor) and setting.numel() == 1 and setting.is_cpu
    return [float(setting)] if is_scalar or isinstance(setting, (int, float)) else []


def gradient_of(tensor: Any) -> torch.Tensor | None:
    """None if it is a partial sum, which differs between the ranks by design."""
    if internals.is_dtensor(tensor.grad) and tensor.grad.placements != tensor.placements:
        return None
    return readable(tensor.grad)


class Stepped:
    def __init__(self, outbox: Outbox, parameters: Parameters, models: Models) -> None:
        self.outbox = outbox
        self.parameters = parameters
        self.models = models
        self.weights: TensorMap[Weight] = TensorMap()
        self.steppers: weakref.WeakKeyDictionary[Any, Stepper] = weakref.WeakKeyDictionary()
        self.loading = Loading(parameters)
        self.optimizers = 0
        self.has_split_data = False  # a sampler has dealt one data set out to the ranks
        self.unused = ""  # the last parameter that DDP waited for in vain

    def holds(self, tensor: torch.Tensor) -> bool:
        weight = self.weights.get(tensor)
        return weight is not None and weight.holders is not None

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        if optimizer not in self.steppers:
            self.steppers[optimizer] = Stepper(self.optimizers)
            self.optimizers += 1
        stepper, tensors = self.steppers[optimizer], parameters_of(optimizer)
        ids = [*map(id, tensors)]
        if ids == stepper.ids:
            return
        stepper.ids = ids
        stepper.period = period_for(len(tensors), sum(tensor.numel() for tensor in tensors))
        if len(tensors) > MOST_PARAMETERS:
            counts = f"{MOST_PARAMETERS:,} of {len(tensors):,}"
            self.note_part(f"only the first {counts} parameters are compared")
        for tensor in tensors[:MOST_PARAMETERS]:
            flat = None if tensor in self.weights else readable(tensor)
            if flat is not None:
                self.weights[tensor] = Weight(fingerprint_of(flat), is_varied(flat))
            elif tensor not in self.weights and internals.local_part(tensor).numel():
                self.note_part("parameters that are sparse, or of a tensor subclass, are left out")
        stepper.weights = [*map(self.weights.get, tensors[:MOST_PARAMETERS])]

    def note_part(self, reason: str) -> None:
        self.outbox.channel.note_gap(reason, ["replicas"], "part")

    def after_step(self, optimizer: torch.optim.Optimizer) -> Stepper:
        stepper, tensors = self.steppers[optimizer], parameters_of(optimizer)[:MOST_PARAMETERS]
        reductions: dict[Any, str] = {}  # by DDP
        for index, weight in enumerate(stepper.weights[: len(tensors)]):
            if weight is None:
                continue
            weight.steps += 1
            is_read = is_due(weight.steps - 1, 0 if weight.tie else index, stepper.period)
            tensor = tensors[index]
            if is_read and tensor.grad is not None and self.weights.get(tensor) is weight:
                self.read(tensor, weight, index, reductions)
        if tensors:
            self.read_settings(optimizer, stepper, tensors)
        stepper.steps += 1
        return stepper

    def read(self, tensor: Any, weight: Weight, index: int, reductions: dict[Any, str]) -> None:
        known = self.parameters.of(tensor)
        if weight.holders != known.holders:
            self.declare(tensor, weight, index)
        flat = readable(tensor) if weight.series else None
        if flat is None:
            return
        gradient = gradient_of(tensor)
        ddp = known.ddp() if known.ddp else None
        if ddp is not None:
            if ddp not in reductions:
                reductions[ddp], unused = self.models.reduction_by(ddp)
                self.unused = unused or self.unused
            note = "unfrozen" if known.was_frozen else reductions[ddp]
        else:
            note = "varied" if gradient is not None and is_varied(gradient) else ""
        mark = 0 if gradient is None else fingerprint_of(gradient)
        for series in filter(None, (weight.series, weight.earlier, weight.tie)):
            self.outbox.add_tensor(series, weight.steps, flat, mark, note)

    def scope_of(self, tensor: torch.Tensor) -> Scope | None:
        known = self.parameters.of(tensor)
        if known.holders and not internals.is_dtensor(tensor):
            return Scope("ddp" if known.ddp else "all_reduce", known.holders)
        return placement_scope(tensor)

    def may_be_shard(self, tensor: torch.Tensor) -> bool:
        """ZeRO's flat partitions belong to no module, and nor do rows that are optimized."""
        is_loose = tensor not in self.models.owners and tensor.numel() > 1
        is_weight = isinstance(tensor, torch.nn.Parameter) and tensor.dim() > 1
        return (is_loose and not is_weight) or internals.is_flat(tensor)

    def declare(self, tensor: torch.Tensor, weight: Weight, index: int) -> None:
        known, owner = self.parameters.of(tensor), self.models.owners.get(tensor)
        module = owner.module() if owner else None
        name, model, scope = known.name or f"parameter {index}", "", self.scope_of(tensor)
        if owner and module is not None and not known.ddp:
            place = self.models.places[module]
            name, model = place.name_of(owner.attribute), place.model.kind
            scope = scope or place.model.scope()
        scope, role = scope or Scope(), type(module).__name__
        facts = {
            "start": weight.start if weight.holders is None else 0,
            "is_varied": weight.is_varied,
            "is_trained": True,
            "has_split_data": self.has_split_data,
            "is_norm": "LayerNorm" in role or "RMSNorm" in role,
            "may_be_shard": self.may_be_shard(tensor),
        }
        form, exchanges = (tuple(tensor.shape), tensor.dtype), self.parameters.exchanges
        weight.holders, weight.earlier = known.holders, 0 if weight.holders else weight.series
        # DDP's own name, without the number that tells two models apart on this rank.
        key = model, name.partition(" #")[0], form
        weight.series = self.outbox.declare("stepped", name, key, scope, **facts)
        if scope.basis == "inferred" and exchanges.has_collectives() and not facts["may_be_shard"]:
            self.note_part(SHARDS)
        if exchanges.has_messages() and tensor.dim() == 2 and weight.is_varied and not weight.tie:
            facts["is_lookup"] = "Embed" in role and module in self.models.called
            weight.tie = self.outbox.declare("tied", name, (weight.start, form), Scope(), **facts)

    def read_settings(
        self, optimizer: torch.optim.Optimizer, stepper: Stepper, tensors: list[torch.Tensor]
    ) -> None:
        groups = optimizer.param_groups
        settings = {
            name: numbers_in([group.get(name) for group in groups])
            for name in SETTINGS
            if name in groups[0]
        }
        settings["passes"] = [self.models.passes - stepper.passes]
        stepper.passes = self.models.passes
        if stepper.number == stepper.steps == 0:
            settings["loading"] = [self.loading.state()]
        for name, numbers in settings.items():
            if name not in stepper.series:
                first = tensors[0]
                is_mesh = internals.is_dtensor(first)
                scope = Scope("placement", mesh_ranks(first)) if is_mesh else self.scope_of(first)
                stepper.series[name] = self.outbox.declare(
                    "setting" if name in SETTINGS else name,
                    name,
                    (type(optimizer).__name__, name),
                    scope or Scope(),
                    may_be_shard=is_mesh or all(map(self.may_be_shard, tensors)),
                )
            if numbers:
                fingerprint = zlib.crc32(repr(numbers).encode())
                self.outbox.add(stepper.series[name], stepper.steps, fingerprint, numbers[0])

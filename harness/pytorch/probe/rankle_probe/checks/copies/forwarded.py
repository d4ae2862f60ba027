"""Weights that no optimizer holds as they are, read as `forward` sees them.

That covers frozen modules, and whatever FSDP or ZeRO gathers from shards.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ... import internals
from ...modules import Forward
from ...tensors import fingerprint_of, is_varied, readable
from .models import Place
from .series import Scope, mesh_ranks, placement_scope
from .stepped import Stepped


@dataclass
class Shown:
    """One weight of one module."""

    start: int  # its fingerprint when it was first seen
    is_varied: bool
    is_trained: bool = False
    series: int | None = None


@dataclass
class Visits:
    moment: int = -1  # of the last reading
    weights: dict[str, Shown] = field(default_factory=dict)


def weights_used_by(module: nn.Module) -> dict[str, torch.Tensor]:
    """With those of its children that are never called. What functional_call lends is left out."""
    weights = internals.own_weights(module)
    for name, child in module.named_children():
        is_container = isinstance(child, (nn.ParameterList, nn.ParameterDict))
        if is_container or isinstance(module, nn.MultiheadAttention):
            weights.update((f"{name}.{n}", w) for n, w in internals.own_weights(child).items())
    return {
        name: weight
        for name, weight in weights.items()
        if isinstance(weight, nn.Parameter) or internals.is_flat_view(weight)
    }


class Forwarded:
    def __init__(self, stepped: Stepped) -> None:
        self.stepped = stepped
        self.outbox = stepped.outbox
        self.visits: weakref.WeakKeyDictionary[Any, Visits] = weakref.WeakKeyDictionary()
        self.inputs: dict[int, tuple[int, int]] = {}  # series and last moment, by id of the model
        # Another rank's optimizer trains some weight, so it sees this rank's only in `forward`.
        self.is_partitioned = False
        self.has_read = False  # some weight, after the first step

    def after_forward(self, forward: Forward, place: Place, steps: int, moment: int) -> None:
        if forward.depth == 0 and place.model.mesh and torch.is_grad_enabled():
            self.read_inputs(forward, place, steps)
        if not place.is_due(steps - 1):
            return
        visits = self.visits.get(forward.module) or self.visits.setdefault(forward.module, Visits())
        if visits.moment == moment:
            return
        for name, weight in weights_used_by(forward.module).items():
            if internals.is_dtensor(weight) and not place.model.mesh:
                place.model.mesh = mesh_ranks(weight)
            is_trained = weight.requires_grad and torch.is_grad_enabled()
            is_held = self.stepped.holds(weight)
            if is_held and not (self.is_partitioned and is_trained):
                continue
            # One rank may evaluate with other weights in their place, such as an average.
            if name in visits.weights and visits.weights[name].is_trained and not is_trained:
                return
            flat = readable(weight)
            if flat is None:
                continue
            if name not in visits.weights:
                visits.weights[name] = Shown(fingerprint_of(flat), is_varied(flat))
            shown = visits.weights[name]
            shown.is_trained = shown.is_trained or is_trained
            if steps > 0:  # before that, they may still be loaded or broadcast
                self.read(weight, flat, shown, place, name, moment)
        visits.moment = moment

    def read(
        self, weight: Any, flat: torch.Tensor, shown: Shown, place: Place, name: str, moment: int
    ) -> None:
        self.has_read = True
        known = self.stepped.parameters.known.get(weight)
        if shown.series is None:
            scope = placement_scope(weight) or place.model.scope()
            if known and known.ddp and not internals.is_dtensor(weight):
                scope = Scope("ddp" if shown.is_trained else "beside", known.holders)
            name = place.name_of(name)
            shown.series = self.outbox.declare(
                "forward",
                name,
                (place.model.kind, name, tuple(weight.shape), weight.dtype, shown.is_trained),
                scope,
                start=shown.start,
                is_varied=shown.is_varied,
                is_trained=shown.is_trained,
            )
        if shown.series:
            self.outbox.add_tensor(shown.series, moment, flat)
            if shown.is_trained and self.outbox.values[-1][2] != shown.start:
                self.is_partitioned = True

    def read_inputs(self, forward: Forward, place: Place, steps: int) -> None:
        """The first rows of each step, which a tensor-parallel group must share."""
        series, last = self.inputs.get(id(place.model), (None, -1))
        if last == steps:
            return
        tensors = internals.tensors_in((forward.arguments, forward.named))
        flat = readable(tensors[0]) if tensors and not internals.is_dtensor(tensors[0]) else None
        if flat is not None:
            if series is None:
                scope = place.model.scope()
                series = self.outbox.declare("inputs", "inputs", place.model.kind, scope)
            self.outbox.add(series, steps, fingerprint_of(flat), 0)
            self.inputs[id(place.model)] = series, steps

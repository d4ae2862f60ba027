"""A series is one rank's values of a tensor or setting. Rankle compares those with one key."""

from __future__ import annotations

import collections
import math
from typing import Any, NamedTuple

import torch

from ... import internals
from ...channel import Channel
from ...tensors import as_hex, fingerprint_of, norm_of

MOST_SERIES = 8192
FIRST_STEPS = 4  # in which everything is read
LONGEST_PERIOD = 32
SMALL_MODEL = 1 << 20  # in elements; it is read in every step
ELEMENTS_PER_STEP = 3 << 17  # of a larger one
ELEMENTS_PER_TENSOR = 1 << 15  # that take as long to read as Python takes over one tensor


class Scope(NamedTuple):
    """The ranks that should agree, and how that is known. By default nothing is known."""

    basis: str = "inferred"
    holders: tuple[int, ...] = ()


def mesh_ranks(dtensor: Any, replicated_only: bool = False) -> tuple[int, ...]:
    """The ranks of its mesh, or those of them that hold the same elements as this one."""
    mesh = dtensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return ()
    index = tuple(
        slice(None) if placement.is_replicate() or not replicated_only else own
        for placement, own in zip(dtensor.placements, coordinate)
    )
    return tuple(sorted(mesh.mesh[index].flatten().tolist()))


def placement_scope(tensor: torch.Tensor) -> Scope | None:
    """None unless it is a DTensor."""
    return Scope("placement", mesh_ranks(tensor, True)) if internals.is_dtensor(tensor) else None


def period_for(tensors: int, elements: int) -> int:
    """Steps between two readings of a tensor. As powers of two, the ranks' periods coincide."""
    cost = elements + tensors * ELEMENTS_PER_TENSOR
    steps = cost / ELEMENTS_PER_STEP if cost > SMALL_MODEL else 1
    longest = int(math.log2(max(min(tensors, LONGEST_PERIOD), 1)))
    return 1 << min(math.ceil(math.log2(steps)), longest)


def is_due(step: int, index: int, period: int) -> bool:
    """Tensors take turns by their index, so that every step reads some."""
    return step < FIRST_STEPS or (step + index) % period == 0


class Outbox:
    """What is to be told in the next message."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.count = 0
        self.uses_of_key: collections.Counter[str] = collections.Counter()
        self.declared: list[dict[str, Any]] = []
        self.values: list[tuple[int, int, int, int, str]] = []
        self.numbers: list[float] = []

    def declare(self, kind: str, name: str, key: object, scope: Scope, **facts: Any) -> int:
        """The new series, or 0 if there is nothing to compare it with, or no room."""
        if scope.basis != "inferred" and len(scope.holders) < 2:
            return 0
        if self.count == MOST_SERIES:
            reason = f"only the first {MOST_SERIES:,} tensors and settings are compared"
            self.channel.note_gap(reason, ["replicas"], "part")
            return 0
        self.count += 1
        text = f"{kind} {key} {scope.basis} {scope.holders}"
        self.uses_of_key[text] += 1
        about = {"id": self.count, "kind": kind, "name": name, "basis": scope.basis}
        self.declared.append({**about, "key": f"{text} {self.uses_of_key[text]}", **facts})
        return self.count

    def add(
        self,
        series: int,
        moment: int,
        fingerprint: int,
        number: float,
        gradient: int = 0,
        note: str = "",
    ) -> None:
        """Values are compared at equal moments, which must ascend."""
        if series:
            self.values.append((series, moment, fingerprint, gradient, note))
            self.numbers.append(number)

    def add_tensor(
        self, series: int, moment: int, flat: torch.Tensor, gradient: int = 0, note: str = ""
    ) -> None:
        has_norm = flat.element_size() > 1 and flat.is_floating_point()
        norm = norm_of(flat if has_norm else flat.float())
        self.add(series, moment, fingerprint_of(flat), norm, gradient, note)

    def send(self, **fields: Any) -> None:
        if self.values:
            numbers = as_hex(self.numbers)
            self.channel.send(
                "replicas", new=self.declared, values=self.values, numbers=numbers, **fields
            )
            self.declared, self.values, self.numbers = [], [], []

"""What the probe knows of a tensor, kept without holding the tensor or adding to it."""

from __future__ import annotations

import weakref
from typing import Any, Generic, TypeVar

import torch

from . import internals
from .guard import Call, Guard

Value = TypeVar("Value")


class Entry(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("key", "owner", "value")
    key: int
    owner: weakref.ref[TensorMap[Any]]
    value: Any

    def remove(self) -> None:
        owner = self.owner()
        if owner is not None and owner.entries.get(self.key) is self:
            del owner.entries[self.key]


class TensorMap(Generic[Value]):
    """By identity. An entry goes when its tensor does."""

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self.entries

    def __setitem__(self, tensor: torch.Tensor, value: Value) -> None:
        entry = self.entries[id(tensor)] = Entry(tensor, Entry.remove)
        entry.key, entry.owner, entry.value = id(tensor), weakref.ref(self), value

    def get(self, tensor: torch.Tensor) -> Value | None:
        entry = self.entries.get(id(tensor))
        return None if entry is None else entry.value

    def setdefault(self, tensor: torch.Tensor, value: Value) -> Value:
        if tensor not in self:
            self[tensor] = value
        kept: Value = self.entries[id(tensor)].value
        return kept

    def first(self) -> torch.Tensor | None:
        return internals.referent_of(next(iter(self.entries.values()), None))

    def clear(self) -> None:
        self.entries.clear()


def allow_swaps(guard: Guard) -> None:
    """`swap_tensors` refuses a tensor that has a weak reference, so ours step aside for it.

    That is how a module moves or converts its DTensors.
    """

    def take_out(call: Call) -> list[tuple[Any, torch.Tensor, Any]]:
        taken = []
        for tensor in call.argument(0, "t1"), call.argument(1, "t2"):
            for entry in weakref.getweakrefs(tensor):
                if isinstance(entry, Entry) and (owner := entry.owner()) is not None:
                    taken.append((owner, tensor, entry.value))
                    entry.remove()
        return taken

    def put_back(taken: list[tuple[Any, torch.Tensor, Any]], _outcome: Any) -> None:
        for owner, tensor, value in taken:
            owner[tensor] = value

    guard.observe(
        torch.utils,
        "swap_tensors",
        before=take_out,
        after=lambda _call, taken, result: put_back(taken, result),
        failed=put_back,
    )

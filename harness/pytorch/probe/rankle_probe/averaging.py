"""Recognises hand-made local SGD, which lets parameters drift and then aligns them."""

from __future__ import annotations

import torch

from . import internals
from .guard import Guard
from .tensor_map import TensorMap
from .tensors import fingerprint_of, is_plain, memory_of, readable


class Averaging:
    """Watches the largest parameter of a step, from that step to the next forward or step.

    It was averaged if it changes after an all-reduce that is large enough to hold it, which may be
    of a flat copy.
    """

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.watched: TensorMap[None] = TensorMap()  # that one, or none
        self.before = 0  # its fingerprint as such an operation was posted, or 0

    def note_gap(self) -> None:
        reason = "the program averages the parameters themselves"
        self.guard.channel.note_gap(reason, self.guard.checks)

    def watch(self, tensors: list[torch.Tensor]) -> None:
        self.watched.clear()
        if tensors:
            self.watched[max(tensors, key=torch.numel)] = None

    def fingerprint(self) -> int:
        watched = self.watched.first()
        flat = None if watched is None else readable(watched)
        return 0 if flat is None else fingerprint_of(flat)

    def note(self, op: str, tensors: list[torch.Tensor]) -> None:
        watched = None if self.before else self.watched.first()
        if watched is None:
            return
        is_sum = op == "all_reduce" and sum(map(torch.numel, tensors)) >= watched.numel()
        is_copy = op == "broadcast" and is_plain(tensors[0])
        if is_sum or (is_copy and memory_of(tensors[0]) == memory_of(watched)):
            self.before = self.fingerprint()

    def conclude(self) -> None:
        if self.before and internals.is_transforming():
            return
        if self.before and self.fingerprint() not in (0, self.before):
            self.note_gap()
        self.watched.clear()
        self.before = 0

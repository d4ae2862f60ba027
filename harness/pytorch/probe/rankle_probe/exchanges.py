"""The ranks with which this one exchanges activations, and so may hold other parts of one model."""

from __future__ import annotations

import torch

from . import internals
from .modules import Modules

MESSAGES = ("send", "receive")


class Exchanges:
    def __init__(self, modules: Modules) -> None:
        self.modules = modules
        self.seen: dict[tuple[str, tuple[int, ...]], None] = {}  # operation and peers, in order
        self.data_parallel_groups: set[tuple[int, ...]] = set()

    def note(self, op: str, tensor: torch.Tensor, peers: tuple[int, ...]) -> None:
        if (op, peers) not in self.seen and self.is_activation(op, tensor, peers):
            self.seen[op, peers] = None

    def is_activation(self, op: str, tensor: torch.Tensor, peers: tuple[int, ...]) -> bool:
        """Buckets, sharded weights and a batch's statistics travel flat. Activations have rows."""
        if not tensor.is_floating_point():
            return False
        if op in MESSAGES or op == "all_to_all":
            return True
        if tensor.dim() < 2 or internals.is_in_backward():
            return False
        if self.modules.depth.value > 0:
            return True
        if op == "all_gather" and peers in self.data_parallel_groups:  # as for a contrastive loss
            return False
        return tensor.grad_fn is not None or internals.is_in_autograd_function()

    def has_messages(self) -> bool:
        return any(op in MESSAGES for op, _ in self.seen)

    def has_collectives(self) -> bool:
        return any(op not in MESSAGES for op, _ in self.seen)

"""Regroups a program that has no loader, where it gives rows to its model and targets to a loss."""

from __future__ import annotations

from typing import Any

import torch

from ..tensors import is_plain
from .provenance import Origin
from .recording import Batch, Recording
from .trees import as_text, from_text, tensors_of

SOURCE = "calls"


def with_rows(arguments: Any) -> list[torch.Tensor]:
    """The tensors that have as many rows as the first, if that is data."""
    tensors = list(tensors_of(arguments))
    if not tensors or not all(is_plain(t) and not t.requires_grad for t in tensors):
        return []
    return [t for t in tensors if t.dim() and t.shape[:1] == tensors[0].shape[:1]]


def replaced(tree: Any, replacements: dict[int, torch.Tensor]) -> Any:
    if type(tree) in (list, tuple):
        return type(tree)(replaced(branch, replacements) for branch in tree)
    if type(tree) is dict:
        return {key: replaced(branch, replacements) for key, branch in tree.items()}
    return replacements.get(id(tree), tree)


class DirectBatches:
    """A batch is the model's tensors, and then the targets of each loss that follows."""

    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.step = 0
        self.is_regrouping: bool | None = None  # decided at the first call
        self.latest: Batch | None = None
        self.targets: list[torch.Tensor] = []  # for the losses that are still to come

    def for_model(self, arguments: Any) -> tuple[Any, Origin]:
        tensors = with_rows(arguments)
        self.latest, self.targets = None, []
        if not tensors:
            return arguments, Origin()
        if not self.recording:
            self.latest = Batch(SOURCE, len(tensors[0]), as_text(tensors))
            return arguments, Origin((self.latest,))
        if self.is_regrouping is None:
            self.is_regrouping = self.must_regroup(self.recording, tensors)
        parts = self.recording.chosen((self.step, SOURCE)) if self.is_regrouping else []
        if not parts:
            return arguments, Origin()
        together = [torch.cat(column) for column in zip(*parts)]
        self.targets = together[len(tensors) :]
        batch = Batch(SOURCE, len(together[0]), step=self.step)
        return replaced(arguments, dict(zip(map(id, tensors), together))), Origin((batch,))

    def must_regroup(self, recording: Recording, tensors: list[torch.Tensor]) -> bool:
        """Not if the program gives one rank more rows by itself.

        Several losses may have weights that were drawn for a rank's own batch, as in mixup. And
        with one row, a target that the program uses by hand would be broadcast without an error.
        """
        parts = [from_text(text) for text in recording.batches[self.step, SOURCE]]
        forms = {tuple((t.shape[1:], t.dtype) for t in part) for part in parts}
        if len(parts) < 2 or len(forms) > 1 or not 0 <= len(parts[0]) - len(tensors) <= 1:
            return False
        is_fixed_per_rank = parts[0][0].shape == tensors[0].shape
        return len(parts[0][0]) > 1 and (is_fixed_per_rank or recording.control is not None)

    def for_loss(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        output, targets, *rest = arguments
        if targets.requires_grad or not is_plain(targets) or not targets.dim():
            return arguments
        if self.latest and self.latest.text:
            self.latest.text = as_text([*from_text(self.latest.text), targets])
        return (output, self.targets.pop(0), *rest) if self.targets else arguments

    def for_difference(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Of an output and its targets, in either order."""
        if len(arguments) != 2 or not all(map(torch.is_tensor, arguments)):
            return arguments
        order = 1 if arguments[0].requires_grad else -1
        output, targets = arguments[::order]
        is_alike = output.dim() == targets.dim() > 0 and output.shape[1:] == targets.shape[1:]
        if not output.requires_grad or not is_alike or len(targets) == 1:
            return arguments
        return self.for_loss((output, targets))[::order]

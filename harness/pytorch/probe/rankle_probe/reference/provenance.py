"""Which of a loader's batches a tensor comes from, however far ahead those were fetched."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ..tensor_map import TensorMap
from .recording import Batch
from .trees import tensors_of

# These leave each sample's numbers as they are.
MOVES = frozenset(
    "to cpu cuda pin_memory contiguous clone detach long int float double type view reshape "
    "flatten squeeze unsqueeze transpose permute t chunk split tensor_split unbind narrow".split()
)


class Origin(NamedTuple):
    batches: tuple[Batch, ...] = ()
    is_as_loaded: bool = False


def only_moves(name: str, arguments: tuple[Any, ...]) -> bool:
    if name != "__getitem__":
        return name in MOVES
    index = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:]
    return all(part is None or part is ... or isinstance(part, (int, slice)) for part in index)


class Provenance:
    def __init__(self) -> None:
        self.origins: TensorMap[Origin] = TensorMap()
        self.has_loaded = False
        self.has_trained = False  # on a loader's batch
        self.is_fed = False  # it has, or a loader is under way that it may yet train on
        self.without_tensors: Batch | None = None  # the latest, which cannot be followed

    def add_batch(self, data: Any, batch: Batch) -> None:
        self.has_loaded = self.is_fed = True
        tensors = list(tensors_of(data))
        self.mark(tensors, Origin((batch,), is_as_loaded=True))
        self.without_tensors = None if tensors else batch

    def end_pass(self) -> None:
        """A program may evaluate with a loader, and train without one."""
        self.is_fed = self.has_trained

    def of_call(self, arguments: Any) -> Origin:
        """Of a model's."""
        origin = self.of(arguments)
        if not origin.batches and self.without_tensors and self.is_fed:
            origin = Origin((self.without_tensors,))
        if origin.batches and torch.is_grad_enabled():
            self.has_trained = self.is_fed = True
        return origin

    def mark(self, tensors: Any, origin: Origin) -> None:
        for tensor in tensors_of(tensors):
            if not isinstance(tensor, torch.nn.Parameter):
                self.origins[tensor] = origin

    def of(self, tree: Any) -> Origin:
        origins = [self.origins.get(tensor) or Origin() for tensor in tensors_of(tree)]
        batches = {batch: None for origin in origins for batch in origin.batches}
        return Origin(tuple(batches), bool(origins) and origins[0].is_as_loaded)

    def follow(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Through one operation of the program's."""
        result = arguments[0] if name == "__setitem__" else result
        if not isinstance(result, (torch.Tensor, tuple, list)):
            return
        batches, is_as_loaded = self.of(arguments)
        # A model's outputs are followed no further, or a state that it carries would name them all.
        outputs = [tensor for tensor in tensors_of(result) if not tensor.requires_grad]
        if batches:
            self.mark(outputs, Origin(batches, is_as_loaded and only_moves(name, arguments)))

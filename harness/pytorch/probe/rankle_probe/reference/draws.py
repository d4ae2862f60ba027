"""Random numbers that do not depend on how rows are dealt to ranks.

A mask of dropout becomes its expected value, so nothing is dropped. Any other draw during training
is the same for every row. What a data loader draws is left alone, since its samples are replayed.
"""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import internals
from ..guard import Guard
from ..noise import Noise
from ..tensor_map import TensorMap
from ..tensors import is_plain

# Every random factory of PyTorch's ends in one of these.
FILLS = ("uniform_", "normal_", "exponential_", "random_.from", "random_.to")
MASKS = ("bernoulli_.float", "bernoulli_.Tensor")
# On a GPU these draw their masks inside a fused kernel. Each has the name of its probability.
FUSED_DROPOUTS = {
    "dropout": "p",
    "scaled_dot_product_attention": "dropout_p",
    **{
        f"{cell}.{form}": "dropout"
        for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu")
        for form in ("input", "data")
    },
}


def torch_state() -> int:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return zlib.crc32(bytes(torch.cat(states).tolist()))


class Draws:
    def __init__(self, guard: Guard, is_training: Callable[[bool], bool]) -> None:
        """`is_training(is_float)` says whether a draw that is made now is a part of training."""
        self.guard = guard
        self.is_training = is_training
        self.library = torch.library.Library("aten", "IMPL")
        self.is_exempt = False
        self.drawn: TensorMap[bool] = TensorMap()  # during training
        self.own_states: tuple[Any, Any] | None = None  # Python's and NumPy's, while set aside

    def install(self) -> None:
        torch.manual_seed(self.guard.channel.identity.rank)  # for a program that has no seed
        for operator in FILLS:
            fill = functools.partial(self.fill_rows_alike, operator.partition(".")[0])
            internals.replace_operator(self.library, operator, self.guard, fill)
        for operator in MASKS:
            internals.replace_operator(self.library, operator, self.guard, self.fill_mask)
        for operator, probability in FUSED_DROPOUTS.items():
            internals.zero_argument(self.library, operator, probability, self.drops_nothing)

    def drops_nothing(self) -> bool:
        return not self.is_exempt and self.is_training(True)

    def applies_to(self, tensor: torch.Tensor) -> bool:
        if self.is_exempt or tensor.requires_grad or not is_plain(tensor):
            return False
        return self.is_training(tensor.is_floating_point())

    def fill_rows_alike(
        self, method: str, tensor: torch.Tensor, *parameters: Any, generator: Any = None
    ) -> torch.Tensor | None:
        if not self.applies_to(tensor):
            return None
        row = torch.empty(tensor.shape[1:][-1:], dtype=tensor.dtype, device="cpu")
        with self.exempt():
            getattr(row, method)(*parameters, generator=torch.Generator().manual_seed(0))
        self.drawn[tensor] = True
        return tensor.copy_(row)

    def fill_mask(
        self, tensor: torch.Tensor, share: Any = 0.5, generator: Any = None
    ) -> torch.Tensor | None:
        if not self.applies_to(tensor):
            return None
        share = torch.as_tensor(share, dtype=torch.float64)
        return tensor.copy_(share if tensor.is_floating_point() else share >= 0.5)

    def share_generators(self) -> None:
        """Python's and NumPy's own start afresh, and alike on every rank."""
        numpy = sys.modules.get("numpy.random")
        if not self.own_states:
            self.own_states = random.getstate(), numpy and numpy.get_state()
        random.seed(0)
        if numpy:
            numpy.seed(0)

    def restore_generators(self) -> None:
        if self.own_states:
            random.setstate(self.own_states[0])
            if self.own_states[1]:
                sys.modules["numpy.random"].set_state(self.own_states[1])
        self.own_states = None

    @contextlib.contextmanager
    def exempt(self) -> Iterator[None]:
        """Within it, PyTorch draws as it always does."""
        was_exempt, self.is_exempt = self.is_exempt, True
        try:
            yield
        finally:
            self.is_exempt = was_exempt

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Within it, so do Python and NumPy."""
        self.restore_generators()
        try:
            with self.exempt():
                yield
        finally:
            if not self.is_exempt:
                self.share_generators()

    def state(self) -> object:
        """Changes with any draw from the global generators."""
        numpy = sys.modules.get("numpy.random")
        key, position = numpy.get_state()[1:3] if numpy else (b"", 0)
        return torch_state(), random.getstate(), bytes(key), position


class NoiseForEachRow(Noise):
    def __init__(self, draws: Draws, seed: int) -> None:
        super().__init__(draws.guard, seed)
        self.draws = draws

    def units_like(self, numbers: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        with self.draws.exempt():
            return super().units_like(numbers, generator)

"""The iterators of a DataLoader."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from ..guard import Guard
from .dispatcher import concealed

if TYPE_CHECKING:
    from ..guard import Function


def observe_loaders(guard: Guard, begin: Function, draw: Function, **delivery: Function) -> None:
    """Hooks as for Guard.observe, whose calls have the iterator as `self`.

    `begin` follows the start of a pass over a `loader`, and may come twice. `draw` follows each
    draw from the sampler, which runs ahead of the batches if there are workers. The other hooks
    are around the delivery of a batch.
    """
    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    guard.observe(iterator, "__init__", after=concealed(begin))
    guard.observe(iterator, "_reset", after=concealed(begin))
    guard.observe(iterator, "_next_index", after=concealed(draw))
    guard.observe(iterator, "__next__", **{n: concealed(hook) for n, hook in delivery.items()})

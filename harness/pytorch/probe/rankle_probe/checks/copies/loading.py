"""Whether a rank has loaded the weights that it trains, and may have passed them on.

Once a model is sharded, its gathered weights are equal on all ranks even if only one had loaded
them. So no comparison of values can show that the other ranks' shards were never loaded.
"""

from __future__ import annotations

import weakref

import torch

from ...guard import Call
from ...parameters import Parameters

NOT_LOADED, LOADED, PASSED_ON = range(3)  # as Rankle has them


class Loading:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.modules: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()  # that were loaded
        self.transfers = 0  # as of the last load
        self.is_trained = False  # one of those modules

    def after_load(self, call: Call) -> None:
        self.modules.update(call.argument(0, "self").modules())
        self.transfers = self.parameters.transfers

    def before_training(self, model: torch.nn.Module) -> None:
        if self.modules and not self.is_trained:
            self.is_trained = any(module in self.modules for module in model.modules())

    def state(self) -> int:
        if not self.is_trained:
            return NOT_LOADED
        return LOADED if self.transfers == self.parameters.transfers else PASSED_ON

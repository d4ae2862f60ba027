"""What all the probe's torch function modes must make up for.

PyTorch behaves otherwise under any such mode in three places: torch.compile traces modes, a few
functions do not pass all their arguments on, and attention gives up its fast path.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .guard import Guard

HAVE_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
DISPATCH = torch.overrides.handle_torch_function.__code__


def may_take_fast_path(module: nn.Module) -> bool:
    """That path rounds differently, so in the user's own run a mode steps aside for the call."""
    return isinstance(module, HAVE_FAST_PATHS) and not module.training


def restore_arguments(function: Any, count: int, named: dict[str, Any], dispatch: Any) -> None:
    """Adds those that a Python function has dropped on its way here, as l1_loss drops `weight`."""
    caller = dispatch.f_back
    code = caller.f_code
    function = inspect.unwrap(function)
    if hasattr(function, "__code__") and function.__code__ is code:
        last = code.co_argcount + code.co_kwonlyargcount
        for name in code.co_varnames[min(count, code.co_argcount) : last]:
            if name not in named:
                named[name] = caller.f_locals[name]


class FunctionMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, _types: Any, positional: Any = (), named: Any = None
    ) -> Any:
        named = named or {}
        if torch.compiler.is_compiling():
            return function(*positional, **named)
        if sys._getframe(1).f_code is DISPATCH:
            restore_arguments(function, len(positional), named, sys._getframe(1))
        return self.handle(function, positional, named)

    def handle(self, function: Any, positional: Any, named: dict[str, Any]) -> Any:
        """Makes the call, which has all the arguments that the program gave."""
        raise NotImplementedError


class ObservingMode(FunctionMode):
    """Every call goes on unchanged, and `see(function, positional, named, result)` follows it."""

    def __init__(self, guard: Guard, see: Callable[..., None]) -> None:
        super().__init__()
        self.guard = guard
        self.see = see

    def handle(self, function: Any, positional: Any, named: dict[str, Any]) -> Any:
        result = function(*positional, **named)
        self.guard.run(self.see, function, positional, named, result)
        return result

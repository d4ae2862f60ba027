"""torch.compile."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..guard import Call, Guard
from ..imports import after_import

if TYPE_CHECKING:
    from ..guard import Function


def uncompiled(function: Function) -> Function:
    """Keeps torch.compile out of a function, and does not import the compiler to do so."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def choose(*arguments: Any, **named: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments, **named)

    return choose


def around_compiled_code(guard: Guard, enter: Callable[[], Callable[[], None]]) -> None:
    """`enter` runs before each call of what torch.compile has made, and its result after it."""

    def add_hook(call: Call, *_outcome: Any) -> None:
        call.positional[0].enter_exit_hooks.append(enter)

    def observe() -> None:
        context = sys.modules["torch._dynamo.eval_frame"].OptimizeContext
        guard.observe(context, "__init__", after=add_hook)

    after_import("torch._dynamo.eval_frame", lambda: guard.run(observe))


def has_compiled() -> bool:
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return frames is not None and frames.FRAME_COUNTER > 0


def disable_compiler() -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # read at each torch.compile


def import_compiler() -> None:
    """The first optimizer would, and it takes a second."""
    __import__("torch._dynamo")

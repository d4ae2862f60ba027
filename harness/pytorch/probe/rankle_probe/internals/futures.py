"""The ways to wait for an operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..guard import Guard
from .dispatcher import observe_operator

if TYPE_CHECKING:
    from ..guard import Function


def may_be_waited_for_by_tensor() -> bool:
    is_allowed = getattr(
        torch._C._distributed_c10d, "_allow_inflight_collective_as_graph_input", None
    )
    return bool(is_allowed and is_allowed())


def observe_handovers(guard: Guard, hook: Callable[[Any], None]) -> None:
    """`hook(work)` when the program gives a Work to C++, which will wait for it."""
    if hasattr(torch._C._distributed_c10d, "_register_work"):
        guard.observe(
            torch._C._distributed_c10d,
            "_register_work",
            before=lambda c: hook(c.argument(1, "work")),
        )


def observe_tensor_waits(library: Any, guard: Guard, **hooks: Function) -> None:
    """Around the wait for the result of a functional collective, which C++ makes."""
    observe_operator(library, "wait_tensor", guard, **hooks)


def functional_library() -> Any:
    return torch.library.Library("_c10d_functional", "IMPL")


def future_class() -> Any:
    return torch._C.Future


def observe_collect_all(guard: Guard, **hooks: Function) -> None:
    guard.observe(torch._C, "_collect_all", **hooks)

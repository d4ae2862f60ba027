"""The few private names of Python's own library."""

from __future__ import annotations

import importlib
import multiprocessing
from collections.abc import Callable
from typing import Any

from ..guard import Guard


def observe_waits_for_many(guard: Guard, hook: Callable[[Any], None]) -> None:
    """`hook(futures)` when concurrent.futures' `wait` or `as_completed` has looked at them."""
    owner = importlib.import_module("concurrent.futures._base")._AcquireFutures
    guard.observe(owner, "__exit__", before=lambda call: hook(call.positional[0].futures))


def is_foreign(thread: Any) -> bool:
    """Python has only this stand-in for a thread that C++ has started."""
    return type(thread).__name__ == "_DummyThread"


def is_joining_at_exit(frame: Any) -> bool:
    return (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("threading", "_shutdown")


def choose_multiprocessing_folder(folder: str) -> None:
    """For its sockets, in place of a "pymp-" folder that it would make. Children inherit it."""
    process: Any = multiprocessing.current_process()
    process._config.setdefault("tempdir", folder)

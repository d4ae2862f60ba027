"""Shows the probe the main thread's calls of PyTorch, for as long as it asks for them."""

from __future__ import annotations

import threading
from collections.abc import Callable

from torch import nn

from .. import internals
from ..function_mode import ObservingMode, may_take_fast_path
from ..guard import Guard
from ..locations import own_calls
from ..modules import Forward, Modules


def is_mode_lifted() -> bool:
    """PyTorch takes a mode off the stack while that handles a call, and then puts it back.

    Each node of a backward pass has a stack of its own, which is dropped after it.
    """
    for frame, _ in own_calls():
        if frame.f_code.co_name == internals.BACKWARD:
            return False
        if frame.f_code.co_name == "__torch_function__":
            return True
    return False


class UseWatcher:
    def __init__(self, guard: Guard, see: Callable[..., None], is_wanted: Callable[[], bool]):
        """`see(function, arguments, named, result)` follows each call."""
        self.guard = guard
        self.mode = ObservingMode(guard, see)
        self.is_wanted = is_wanted
        self.pauses = 0
        self.has_been_on = False

    def install(self, modules: Modules) -> None:
        # Its own guard, so that the mode still steps aside after a failure of the check's.
        guard = Guard(self.guard.channel, self.guard.checks)

        def around_compiled() -> Callable[[], None]:
            guard.run(self.pause, 1)
            return lambda: guard.run(self.pause, -1)

        internals.around_compiled_code(guard, around_compiled)
        internals.observe_backward(guard, after=lambda *_: self.settle())
        modules.before_forward(guard, self.before_forward)
        modules.after_forward(guard, self.after_forward)

    def before_forward(self, module: nn.Module, depth: int) -> None:
        if may_take_fast_path(module):
            self.pause(1)
        elif depth == 0:
            self.settle()

    def after_forward(self, forward: Forward) -> None:
        if may_take_fast_path(forward.module):
            self.pause(-1)

    def pause(self, change: int) -> None:
        if threading.get_ident() == threading.main_thread().ident:
            self.pauses = max(self.pauses + change, 0)
            self.settle()

    def settle(self) -> None:
        """Puts the mode on the stack or takes it off. It never goes above one of the program's."""
        is_wanted = self.is_wanted() and not self.pauses and not self.guard.has_failed
        if not is_wanted and not self.has_been_on:
            return
        modes = internals.function_modes()
        if not is_wanted:
            if self.mode in modes:
                internals.set_function_modes([mode for mode in modes if mode is not self.mode])
        elif not modes and threading.get_ident() == threading.main_thread().ident:
            if not is_mode_lifted():
                self.has_been_on = True
                internals.set_function_modes([self.mode])

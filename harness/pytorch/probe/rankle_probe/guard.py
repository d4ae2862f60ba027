"""Every way into the probe from the user's program passes a guard.

A fault of the probe's then costs the guard's checks, and never the job.
"""

from __future__ import annotations

import functools
import signal
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .channel import Channel


class Call(NamedTuple):
    """The arguments of a wrapped call, as the program gave them."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def argument(self, index: int, name: str) -> Any:
        """None if it was left out."""
        return self.positional[index] if index < len(self.positional) else self.named.get(name)


def is_from_a_signal_handler(error: Exception) -> bool:
    """The program's handler runs in whatever code the signal finds, which may be ours."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


class Guard:
    """After its first failure it runs nothing more, and its wrappers only pass calls on."""

    def __init__(self, channel: Channel, checks: Sequence[str]) -> None:
        self.channel = channel
        self.checks = checks
        self.has_failed = False

    def run(self, hook: Callable[..., Any] | None, *arguments: Any) -> Any:
        """The hook's result, or None."""
        if self.has_failed or hook is None:
            return None
        try:
            return hook(*arguments)
        except Exception as error:
            if is_from_a_signal_handler(error):
                raise
            self.has_failed = True
            self.channel.note_gap(f"the probe failed with {error!r}", self.checks, "lost")
            return None

    def observed(
        self,
        function: Callable[..., Any],
        before: Callable[[Call], Any] | None = None,
        after: Callable[[Call, Any, Any], None] | None = None,
        failed: Callable[[Any, BaseException], None] | None = None,
    ) -> Callable[..., Any]:
        """The function, with the same result or exception whatever the hooks do.

        What `before` returns is the state that `after(call, state, result)` or else
        `failed(state, exception)` gets.
        """

        @functools.wraps(function)
        def wrapper(*positional: Any, **named: Any) -> Any:
            call = Call(positional, named)
            state = self.run(before, call)
            try:
                result = function(*positional, **named)
            except BaseException as error:
                self.run(failed, state, error)
                raise
            self.run(after, call, state, result)
            return result

        return wrapper

    def observe(self, owner: Any, name: str, **hooks: Callable[..., Any]) -> None:
        """Replaces a function or a method by its observed form."""
        setattr(owner, name, self.observed(getattr(owner, name), **hooks))

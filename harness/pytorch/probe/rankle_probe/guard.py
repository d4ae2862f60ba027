"""Every way into the probe from the user's program passes a guard.

A fault of the probe's then costs the guard's checks, and never the job.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .channel import INTERRUPTED, Channel
from .signals import is_the_programs

if TYPE_CHECKING:
    Function = Callable[..., Any]


class Call(NamedTuple):
    """The arguments of a wrapped call, as the program gave them."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def argument(self, index: int, name: str) -> Any:
        """None if it was left out."""
        return self.positional[index] if index < len(self.positional) else self.named.get(name)


class Guard:
    """After its first failure it runs nothing more, and its wrappers only pass calls on."""

    def __init__(
        self, channel: Channel, checks: Sequence[str], runs_in_captures: bool = False
    ) -> None:
        self.channel = channel
        self.runs_in_captures = runs_in_captures
        self.checks = checks
        self.has_failed = False

    def run(self, hook: Function | None, *arguments: Any) -> Any:
        """The hook's result, or None."""
        if self.has_failed or hook is None:
            return None
        try:
            captures = self.channel.captures
            if captures.threads and not self.runs_in_captures and captures.includes_this_thread():
                return None
            if self.channel.around_hooks is None:
                return hook(*arguments)
            with self.channel.around_hooks():
                return hook(*arguments)
        except BaseException as error:
            self.has_failed = True
            if is_the_programs(error):  # a hook that is half done would leave false evidence
                self.channel.note_gap(INTERRUPTED, self.checks, "lost")
                raise
            self.channel.note_gap(f"the probe failed with {error!r}", self.checks, "lost")
            return None

    def observed(
        self,
        function: Function,
        before: Callable[[Call], Any] | None = None,
        after: Callable[[Call, Any, Any], None] | None = None,
        failed: Callable[[Any, BaseException], None] | None = None,
    ) -> Function:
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

    def observe(self, owner: Any, name: str, **hooks: Function) -> None:
        """Replaces a function or a method by its observed form."""
        setattr(owner, name, self.observed(getattr(owner, name), **hooks))

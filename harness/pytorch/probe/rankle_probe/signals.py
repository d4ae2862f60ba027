"""The program's signal handlers run in whatever code a signal finds, which may be the probe's.

What they raise belongs to the program, so the probe must let it pass.
"""

from __future__ import annotations

import contextlib
import signal
import traceback
from collections.abc import Iterator
from types import FrameType


def was_given(callee: FrameType, caller: FrameType) -> bool:
    """Python gives a handler the frame that it has interrupted."""
    values = [*callee.f_locals.values()]
    values += [item for value in values if type(value) is tuple for item in value]  # *arguments
    return any(value is caller for value in values)


def is_from_a_signal_handler(error: BaseException) -> bool:
    """A handler may have unregistered itself, or deleted its arguments, so this looks for both."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    handlers = (signal.getsignal(number) for number in range(1, signal.NSIG))
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    is_registered = any(frame.f_code in codes for frame in frames)
    return is_registered or any(map(was_given, frames[1:], frames))


def is_the_programs(error: BaseException) -> bool:
    return not isinstance(error, Exception) or is_from_a_signal_handler(error)


@contextlib.contextmanager
def suppress_own(*kinds: type[Exception]) -> Iterator[None]:
    """As contextlib.suppress, but for the probe's own exceptions only."""
    try:
        yield
    except kinds as error:
        if is_the_programs(error):
            raise

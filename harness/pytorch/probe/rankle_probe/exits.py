"""How a process ends: with which exception, or with which call of sys.exit."""

from __future__ import annotations

import atexit
import multiprocessing.process
import re
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from .channel import Channel
from .guard import Call, Guard
from .locations import users_line_among

# Rankle shortens a message to fit. This only keeps a huge one off the channel.
LONGEST_HALF = 2000

# PyTorch raises the exception of a replica or a loader's worker again, with its traceback as text.
QUOTED_TRACEBACK = re.compile(r"\nOriginal Traceback \(most recent call last\):\n(?:  .*\n)*")
QUOTED_LINE = re.compile(r'^  File "(.*)", line (\d+)', re.MULTILINE)


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def line_of(error: BaseException) -> str:
    calls = traceback.walk_tb(error.__traceback__)
    lines = [(frame.f_code.co_filename, line) for frame, line in calls]
    if quoted := QUOTED_TRACEBACK.search(text_of(error)):
        lines += [(file, int(line)) for file, line in QUOTED_LINE.findall(quoted[0])]
    return users_line_among(reversed(lines))


def describe(error: BaseException) -> str:
    kind = type(error)
    text = QUOTED_TRACEBACK.sub(" ", text_of(error))
    if len(text) > 2 * LONGEST_HALF:
        text = f"{text[:LONGEST_HALF]} ... {text[-LONGEST_HALF:]}"
    return f"{kind.__name__}: {text}" if text else kind.__name__


def is_whole_process(run: Call) -> bool:
    """A program may also call a Process's `run` as a plain function."""
    return run.argument(0, "self") is multiprocessing.current_process()


class Exits:
    def __init__(self, channel: Channel, before_exit: Callable[[], None]) -> None:
        self.channel = channel
        self.guard = Guard(channel, [])  # Rankle has the exit status and the output without it
        self.before_exit = before_exit
        self.exit_code: object = None  # that sys.exit was last given

    def install(self) -> None:
        self.guard.observe(sys, "excepthook", after=self.after_excepthook)
        if self.channel.settings.virtual_gpus:
            self.guard.observe(threading, "excepthook", after=self.after_thread_failure)
        atexit.register(self.guard.run, self.at_exit)
        if self.channel.settings.rank is None:
            # A launcher's ranks are not Rankle's children, so it cannot have their exit status.
            self.guard.observe(sys, "exit", before=self.before_sys_exit)
            process = multiprocessing.process.BaseProcess
            self.guard.observe(
                process,
                "run",
                before=is_whole_process,
                after=self.after_run,
                failed=self.after_raise,
            )

    def after_excepthook(self, call: Call, *_outcome: Any) -> None:
        """A program may call the hook just to log. Python sets last_value before it does so."""
        error = getattr(sys, "last_value", None)
        if error is not None and error is call.positional[1]:
            self.tell_failure(error)

    def before_sys_exit(self, call: Call) -> None:
        self.exit_code = call.argument(0, "status")

    def after_run(self, _call: Call, is_ending: bool, _result: None) -> None:
        """A process of multiprocessing's calls no excepthook, and if forked no exit handler."""
        if is_ending:
            self.at_exit()

    def after_raise(self, is_ending: bool, error: BaseException) -> None:
        if not is_ending:
            return
        if not isinstance(error, SystemExit):
            self.tell_failure(error)
        elif error.code and error.__context__:  # as mp.spawn ends a rank that has raised
            self.tell_failure(error.__context__)
        else:
            self.exit_code = error.code
        self.at_exit()

    def tell_failure(self, error: BaseException) -> None:
        if not self.channel.is_silent:
            send = self.channel.send if self.channel.connection else self.channel.send_as_no_rank
            send(
                "failure", message=self.describe_limit(error) or describe(error), at=line_of(error)
            )

    def describe_limit(self, error: BaseException) -> str:
        """Empty unless virtual GPUs have caused the exception."""
        if not self.channel.settings.virtual_gpus:
            return ""
        from .virtual.errors import BeyondVirtualGpus, limit_behind

        limit = limit_behind(error)
        if limit is None or isinstance(limit, BeyondVirtualGpus):
            return describe(limit) if limit else ""
        return f"BeyondVirtualGpus: they failed with {describe(limit)}"

    def after_thread_failure(self, call: Call, *_outcome: Any) -> None:
        """The program would wait for that thread, and the hang would be taken for its own."""
        error = call.positional[0].exc_value
        if error and self.describe_limit(error):
            self.tell_failure(error)

    def at_exit(self) -> None:
        if self.channel.connection:
            self.before_exit()
            self.channel.send("exit", code=str(self.exit_code or "")[-LONGEST_HALF:])
        self.channel.fall_silent()

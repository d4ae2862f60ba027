"""The probe's line to Rankle: one JSON object a line, which harness/exec/testimony.c reads."""

from __future__ import annotations

import fcntl
import functools
import json
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch

TORCH = os.path.dirname(torch.__file__) + os.sep
PROBE = os.path.dirname(__file__) + os.sep
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class Channel:
    """Opens with the first message. Of a rank's processes only one speaks, and never a fork."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor = -1
        self.is_silent = False
        self.lock = threading.RLock()
        os.register_at_fork(after_in_child=self.fall_silent)

    def fall_silent(self) -> None:
        self.is_silent = True

    def open(self) -> None:
        fcntl.flock(os.open(self.path + ".lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.descriptor = os.open(self.path, os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(self.descriptor, True)
        self.send("hello", version=str(torch.__version__))

    def send(self, kind: str, **fields: Any) -> None:
        """Unbuffered, since the next call may be the process's last."""
        if self.is_silent:
            return
        line = json.dumps({"is": kind, **fields}, ensure_ascii=False) + "\n"
        data = line.encode(errors="replace").replace(b"\\u0000", b"\\u0020")
        with self.lock:
            try:
                if self.descriptor < 0:
                    self.open()
                while data:
                    data = data[os.write(self.descriptor, data) :]
            except OSError:
                self.fall_silent()

    def rule_out(self, reason: str, *checks: str) -> None:
        for check in checks:
            self.send("inapplicable", check=check, reason=reason)

    def guard(self, hook: Callable[..., Any], *checks: str) -> Callable[..., Any]:
        """A fault of the probe's costs these checks, and never the user's job."""
        has_failed = False

        @functools.wraps(hook)
        def guarded(*arguments: Any) -> Any:
            nonlocal has_failed
            try:
                return None if has_failed or self.is_silent else hook(*arguments)
            except Exception as error:
                has_failed = True
                self.rule_out(f"the probe failed with {error!r}", *checks)
                return None

        return guarded


@functools.cache
def place_of(file: str) -> tuple[int, str]:
    """How far a file is from being the user's own, and its name as it is shown."""
    if file.startswith((PROBE, "<frozen")):
        return 3, file
    if file.startswith(TORCH):
        return 2, file
    if file.startswith(STANDARD_LIBRARY) or "-packages" + os.sep in file:
        return 1, file
    return 0, file.removeprefix(os.getcwd() + os.sep)


def users_line(calls: Iterable[tuple[FrameType, int]]) -> str:
    """Among frames and their lines, innermost first, the first that is most the user's own."""
    nearest, location = 3, ""
    for frame, line in calls:
        distance, name = place_of(frame.f_code.co_filename)
        if distance < nearest:
            nearest, location = distance, f"{name}:{line}"
        if distance == 0:
            break
    return location if len(location) <= 90 else "..." + location[-87:]


def main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def calls_so_far() -> Iterator[tuple[FrameType, int]]:
    """This thread's, and then the main thread's, since autograd's threads work for that one."""
    for innermost in sys._getframe, main_frame:
        frame = innermost()
        while frame:
            yield frame, frame.f_lineno
            frame = frame.f_back

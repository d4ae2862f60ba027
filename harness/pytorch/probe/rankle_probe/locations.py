"""Which line of the user's own code a call or an exception comes from."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from types import FrameType

import torch

TORCH = os.path.dirname(torch.__file__) + os.sep
PROBE = os.path.dirname(__file__) + os.sep
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
FIRST_FOLDER = os.getcwd() + os.sep
LONGEST_LOCATION = 90


@functools.lru_cache(maxsize=None)
def place_of(file: str) -> tuple[int, str]:
    """How far a file is from being the user's own, and its name as it is shown."""
    if file.startswith((PROBE, "<frozen")):
        return 3, file
    if file.startswith(TORCH):
        return 2, file
    if file.startswith((STANDARD_LIBRARY, "<string>")) or "-packages" + os.sep in file:
        return 1, file
    return 0, file[len(FIRST_FOLDER) :] if file.startswith(FIRST_FOLDER) else file


def users_line(calls: Iterable[tuple[FrameType, int]]) -> str:
    """Among frames and their lines, innermost first, the first that is most the user's own."""
    return users_line_among((frame.f_code.co_filename, line) for frame, line in calls)


def users_line_among(lines: Iterable[tuple[str, int]]) -> str:
    nearest, location = 3, ""
    for file, line in lines:
        distance, name = place_of(file)
        if distance < nearest:
            nearest, location = distance, f"{name}:{line}"
        if distance == 0:
            break
    is_short = len(location) <= LONGEST_LOCATION
    return location if is_short else "..." + location[3 - LONGEST_LOCATION :]


def frames_from(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    while frame:
        yield frame, frame.f_lineno
        frame = frame.f_back


def own_calls() -> Iterator[tuple[FrameType, int]]:
    return frames_from(sys._getframe(1))


def main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def calls_so_far() -> Iterator[tuple[FrameType, int]]:
    """This thread's, and then the main thread's, since autograd's threads work for that one."""
    yield from own_calls()
    yield from frames_from(main_frame())


def line_in_thread(innermost: FrameType | None, origin: str) -> str:
    """A thread that runs only a library's code is shown at `origin`, which gave it its work."""
    calls = list(frames_from(innermost))
    has_own = any(place_of(frame.f_code.co_filename)[0] == 0 for frame, _ in calls)
    return origin if origin and not has_own else users_line(calls)

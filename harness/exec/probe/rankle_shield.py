"""Keeps a run for reference from changing the files that the real run has left.

What it writes to an older file goes to a scratch file, and what it removes stays. That covers
Python's own functions and torch.save, and not a library that opens files in native code.
"""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import stat
import time
from collections.abc import Callable
from typing import Any

Call = Callable[..., Any]


class Shield:
    def __init__(self) -> None:
        self.scratch = os.environ["RANKLE_CHANNEL"] + ".scratch"
        # Files are stamped by a coarser clock than time.time's, so ask a file.
        time.sleep(0.01)
        with open(self.scratch, "w"):
            self.began = os.stat(self.scratch).st_ctime_ns
        self.has_spared = False

    def is_older(self, path: Any, folder: int | None = None) -> bool:
        if not isinstance(path, str | bytes | os.PathLike):
            return False
        try:
            facts = os.stat(path, dir_fd=folder)
        except (OSError, ValueError):
            return False
        return stat.S_ISREG(facts.st_mode) and facts.st_ctime_ns < self.began

    def spare(self, path: Any, folder: int | None = None) -> Any:
        return self.scratch if self.is_older(path, folder) else path

    def open(self, real: Call, file: Any, mode: str = "r", *more: Any, **named: Any) -> Any:
        return real(self.spare(file) if set(mode) & set("wa+") else file, mode, *more, **named)

    def os_open(self, real: Call, path: Any, flags: int, *more: Any, **named: Any) -> Any:
        writes = flags & (os.O_WRONLY | os.O_RDWR)
        return real(
            self.spare(path, named.get("dir_fd")) if writes else path, flags, *more, **named
        )

    def save(self, real: Call, obj: Any, f: Any, *more: Any, **named: Any) -> Any:
        return real(obj, self.spare(f), *more, **named)

    def remove(self, real: Call, path: Any, **named: Any) -> None:
        if self.is_older(path, named.get("dir_fd")):
            self.has_spared = True
        else:
            real(path, **named)

    def rename(self, real: Call, src: Any, dst: Any, **named: Any) -> None:
        if self.is_older(dst, named.get("dst_dir_fd")):
            os.remove(src, dir_fd=named.get("src_dir_fd"))
        elif not self.is_older(src, named.get("src_dir_fd")):
            real(src, dst, **named)

    def change_folder(self, real: Call, *arguments: Any, **named: Any) -> None:
        """A folder that holds a spared file cannot be removed, and then it is there already."""
        try:
            real(*arguments, **named)
        except OSError as error:
            if not self.has_spared or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise

    def cover(self, owner: Any, names: str, method: Call) -> None:
        for name in names.split():
            real = getattr(owner, name)
            setattr(owner, name, functools.update_wrapper(functools.partial(method, real), real))


@functools.cache
def raise_shield() -> Shield:
    shield = Shield()
    shield.cover(builtins, "open", shield.open)
    shield.cover(io, "open", shield.open)
    shield.cover(os, "open", shield.os_open)
    shield.cover(os, "remove unlink", shield.remove)
    shield.cover(os, "rename replace", shield.rename)
    shield.cover(os, "mkdir rmdir", shield.change_folder)
    return shield

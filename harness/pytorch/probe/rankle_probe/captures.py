"""The CUDA graphs that are being captured.

A capture records calls without running them. It would record the probe's own too, and it fails if
any thread reads a value or asks an event. So a guard runs no hook within one, unless it is
for hooks that leave the device alone.
"""

from __future__ import annotations

import sys
import threading


class Captures:
    def __init__(self) -> None:
        self.threads: set[int] = set()  # that have begun one
        self.lock = threading.RLock()  # while it is held, none begins

    def begin(self) -> None:
        with self.lock:
            self.threads.add(threading.get_ident())

    def end(self) -> None:
        self.threads.discard(threading.get_ident())

    def includes_this_thread(self) -> bool:
        """Autograd's thread takes part in a capture, and a loader's does not."""
        return bool(sys.modules["torch"].cuda.is_current_stream_capturing())

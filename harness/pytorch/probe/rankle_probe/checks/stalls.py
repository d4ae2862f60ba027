"""Whether the main thread is held up by a call that is stuck on its device.

Under NCCL a hung rank is seldom in torch.distributed. It spins in whatever next needs a value from
the GPU, such as `.item()`, and from outside that looks like any long computation. So the thread
must stand still, the device must stand still, and a stream must be waiting.
"""

from __future__ import annotations

import contextlib
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ..locations import place_of
from .streams import Obstacle, Queued, Streams, event_on

# How long all must have stood still, outside a call that is known to block. The second is for a
# wait that was not seen, and for a host that could still get on without the device.
LIKELY_SECONDS = 1.5
DOUBTFUL_SECONDS = 3.5
SPINNING_SHARE = 0.05  # of a core, which it may have to share with many ranks


def bytes_written() -> str:
    """By the main thread. One that is saving a file must not pass for one that waits."""
    with contextlib.suppress(OSError):
        with open(f"/proc/self/task/{threading.main_thread().native_id}/io") as counters:
            return "".join(line for line in counters if line.startswith(("wchar", "write_bytes")))
    return ""


@dataclass
class Stall:
    state: Any  # all that would change if the thread or the device moved
    since: float
    cpu_seconds: float
    marker: Any = None  # an event on the obstacle's stream, recorded since then


class Stalls:
    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self.stall: Stall | None = None

    def poll(
        self,
        frame: FrameType,
        ticket: int,
        clocks: tuple[float, float],
        has_other_means: bool,
    ) -> Obstacle | None:
        """`ticket` is the call that the thread is making or waiting for, or 0. One that is not
        queued itself waits for the whole device.

        `clocks` are the time and the thread's CPU time. A rank `has_other_means` of meeting its
        peers if it has more threads, or a group on the host.
        """
        now, cpu_seconds = clocks
        calls = self.streams.all_queued()
        if not calls:
            self.stall = None
            return None
        state = frame.f_code, frame.f_lasti, [q.tickets[-1] for q in calls], bytes_written()
        if not self.stall or self.stall.state != state:
            self.stall = Stall(state, now, cpu_seconds)
            return None
        seconds = now - self.stall.since
        own = self.streams.find(ticket)
        # Any other call may be making its communicator, for which its peers need only have called.
        waits_for_device = own is not None and (own.op == "barrier" or own.awaited_after > 0)
        if own and not waits_for_device and seconds < DOUBTFUL_SECONDS:
            return Obstacle(own.tickets, [], True)
        spins = cpu_seconds - self.stall.cpu_seconds >= SPINNING_SHARE * seconds
        is_in_torch = place_of(frame.f_code.co_filename)[0] >= 2
        obstacle = self.streams.obstacle(own) if ticket or spins or is_in_torch else None
        if not obstacle:
            return None
        if obstacle.is_awaited:
            patience = DOUBTFUL_SECONDS if has_other_means else LIKELY_SECONDS
            return obstacle if ticket or seconds >= patience else None
        drains = (ticket and not own) or (is_in_torch and frame.f_code.co_name == "synchronize")
        running = self.streams.find(obstacle.tickets[0])
        is_held_up = drains or (running and self.is_stream_stuck(self.stall, running))
        return obstacle if is_held_up and seconds >= DOUBTFUL_SECONDS else None

    def is_stream_stuck(self, stall: Stall, running: Queued) -> bool:
        """DDP makes a stream wait for a collective from C++, where no wrapper sees it.

        Long kernels look the same. That misleads only if the ranks post their collectives in
        different orders, but a message may rightly stay in flight for any time.
        """
        with self.streams.lock:
            if running.is_message or self.streams.captures.threads:
                return False
            stall.marker = stall.marker or event_on(running.device, running.stream)
            return not stall.marker.query()

"""Calls that a backend only queues on a device, as NCCL does, and how far the device has come.

Such a call returns at once, and so does `Work.wait`, which only makes a stream wait. An event that
is recorded before the call tells when its stream has reached it. Its Work, or else an event that is
recorded after it, tells when it has ended.
"""

from __future__ import annotations

import collections
import functools
import inspect
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ..captures import Captures

MOST_QUEUED = 1024  # on one communicator


@functools.lru_cache(maxsize=None)
def only_queues(backends: str, device_type: str) -> bool:
    """`backends` is a group's, as in "cpu:gloo,cuda:nccl"."""
    name = dict(pair.partition(":")[::2] for pair in backends.split(",")).get(device_type, "")
    return "nccl" in name or (device_type != "cpu" and name not in ("", "gloo", "mpi", "fake"))


def module_of(device: torch.device) -> Any:
    return getattr(torch, device.type)


def event_on(device: torch.device, stream: Any) -> Any:
    event = module_of(device).Event()
    event.record(stream)
    return event


@dataclass(eq=False)
class Queued:
    """One call, or a batch of messages."""

    tickets: list[int]
    communicator: Hashable  # whose calls run one after the other
    device: torch.device
    stream: Any
    reached: Any
    work: Any = None  # held, so that the program gets this very object
    ended: Any = None  # an event, if it has no Work; neither is there while the call lasts
    awaited_after: int = 0  # the last ticket at the moment that a stream began to wait for it
    is_barrier: bool = False


class Obstacle(NamedTuple):
    """The running call that a rank's stream cannot get past."""

    tickets: list[int]
    behind: list[int]  # posted, and unable to start before it has ended
    is_awaited: bool  # by the program, in our sight


class Streams:
    def __init__(self, captures: Captures) -> None:
        self.captures = captures
        self.is_completed = inspect.unwrap(dist.Work.is_completed)
        self.lock = captures.lock
        self.queues: dict[Hashable, collections.deque[Queued]] = {}  # none is empty
        self.batches: dict[int, Queued | None] = {}  # the open one of each thread that has one
        self.dropped: list[int] = []

    # The program's calls

    def begin(
        self, ticket: int, group: str, peer: int | None, device: torch.device, is_barrier: bool
    ) -> Queued:
        """A message outside a batch has the communicator of its pair of ranks."""
        thread = threading.get_ident()
        with self.lock:
            if batch := self.batches.get(thread):
                batch.tickets.append(ticket)
                return batch
            stream = module_of(device).current_stream(device)
            communicator = group, None if thread in self.batches else peer
            queued = Queued([ticket], communicator, device, stream, event_on(device, stream))
            queued.is_barrier = is_barrier
            self.queues.setdefault(communicator, collections.deque()).append(queued)
            if thread in self.batches:
                self.batches[thread] = queued
            return queued

    def follow(self, queued: Queued, work: Any) -> None:
        """The call has returned. Without a Work it is on the caller's own stream."""
        if threading.get_ident() in self.batches:
            return
        with self.lock:
            if work is None:
                queued.ended = event_on(queued.device, queued.stream)
                queued.awaited_after = queued.tickets[-1]
            queued.work = work
            if len(self.queues[queued.communicator]) > MOST_QUEUED:
                self.drop(queued)

    def drop(self, queued: Queued) -> None:
        """From now on it counts as ended."""
        with self.lock:
            queue = self.queues.get(queued.communicator, collections.deque())
            if queued in queue:
                queue.remove(queued)
                self.dropped += queued.tickets
            if not queue:
                self.queues.pop(queued.communicator, None)

    def open_batch(self) -> None:
        self.batches[threading.get_ident()] = None

    def close_batch(self) -> Queued | None:
        return self.batches.pop(threading.get_ident(), None)

    def all_queued(self) -> list[Queued]:
        with self.lock:
            return sorted((q for qs in self.queues.values() for q in qs), key=lambda q: q.tickets)

    def find(self, ticket: int) -> Queued | None:
        return next((queued for queued in self.all_queued() if ticket in queued.tickets), None)

    def note_wait(self, work: Any, last_ticket: int) -> int:
        """Returns its ticket, or 0 unless it is still queued."""
        with self.lock:
            for queue in self.queues.values():
                for queued in reversed(queue):
                    if work is not None and queued.work is work:
                        queued.awaited_after = queued.awaited_after or last_ticket
                        return queued.tickets[0]
        return 0

    # The device's progress. Nothing may be asked of it during a capture.

    def has_ended(self, queued: Queued) -> bool:
        if queued.work is not None:
            return bool(self.is_completed(queued.work))
        return queued.ended is not None and bool(queued.ended.query())

    def is_awaited(self, queued: Queued) -> bool:
        """Whether a stream is still waiting for it."""
        with self.lock:
            return bool(
                queued.awaited_after and not self.captures.threads and not self.has_ended(queued)
            )

    def take_ended(self) -> list[int]:
        with self.lock:
            ended, self.dropped = self.dropped, []
            for communicator, queue in [] if self.captures.threads else list(self.queues.items()):
                while queue and self.has_ended(queue[0]):
                    ended += queue.popleft().tickets
                if not queue:
                    del self.queues[communicator]
            return ended

    def select_device(self) -> None:
        """For a thread of our own, whose first call of CUDA would make a context on GPU 0."""
        with self.lock:
            device = next((queue[0].device for queue in self.queues.values()), None)
            if device is not None and device.index is not None and not self.captures.threads:
                module_of(device).set_device(device.index)

    def obstacle(self, needed: Queued | None = None) -> Obstacle | None:
        """Of the first call that a stream waits for, or else `needed`, or else the oldest."""
        with self.lock:
            calls = [] if self.captures.threads else self.all_queued()
            awaited = [queued for queued in calls if queued.awaited_after]
            first = min(awaited, key=lambda queued: queued.awaited_after, default=needed)
            if first is not None and first not in calls:
                return None
            running = self.queues[(first or calls[0]).communicator][0] if calls else None
            if running is None or not running.reached.query():
                return None
            since = first.awaited_after if first else 0
            behind = [
                ticket
                for queued in calls
                if queued is not running
                and (
                    queued.communicator == running.communicator
                    or (queued.tickets[0] > since and not queued.reached.query())
                )
                for ticket in queued.tickets
            ]
            return Obstacle(running.tickets, behind, first is not None)

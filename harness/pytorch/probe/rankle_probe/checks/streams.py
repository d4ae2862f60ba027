"""Calls that a backend only queues on a device, as NCCL does, and how far the device has come.

Such a call returns at once, and so does `Work.wait`, which only makes a stream wait. An event that
is recorded before the call tells when its stream has reached it. Its Work, or else an event that is
recorded after it, tells when it has ended.
"""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..captures import Captures
from ..tensors import is_plain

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


def address_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr()) if is_plain(tensor) else 0


@dataclass(eq=False)
class Queued:
    """One call, or a batch of messages."""

    tickets: list[int]
    communicator: Hashable  # whose calls run one after the other
    device: torch.device
    stream: Any
    reached: Any
    op: str  # of the first call
    addresses: set[int]  # of the storages that it writes
    work: Any = None  # until it is waited for, since it keeps those storages alive
    ended: Any = None  # an event, if it has no Work; neither is there while the call lasts
    awaited_after: int = 0  # the last ticket at the moment that a stream began to wait for it

    @property
    def is_message(self) -> bool:
        return self.op in ("send", "receive")


class Obstacle(NamedTuple):
    """The running call that a rank's stream cannot get past."""

    tickets: list[int]
    behind: list[int]  # posted, and unable to start before it has ended
    is_awaited: bool  # by the program, in our sight


class Streams:
    def __init__(self, captures: Captures, is_completed: Callable[[Any], bool]) -> None:
        self.captures = captures
        self.is_completed = is_completed
        self.lock = captures.lock
        self.queues: dict[Hashable, collections.deque[Queued]] = {}  # none is empty
        self.batches: dict[int, Queued | None] = {}  # the open one of each thread that has one
        self.dropped: list[int] = []

    # The program's calls

    def begin(
        self, ticket: int, op: str, group: str, peer: int | None, results: list[torch.Tensor]
    ) -> Queued:
        """With a `peer`, a message outside a batch has the communicator of its pair of ranks."""
        device = results[0].device
        addresses = {address_of(tensor) for tensor in results}
        thread = threading.get_ident()
        with self.lock:
            if batch := self.batches.get(thread):
                batch.tickets.append(ticket)
                return batch
            stream = module_of(device).current_stream(device)
            communicator = group, None if thread in self.batches else peer
            reached = event_on(device, stream)
            queued = Queued([ticket], communicator, device, stream, reached, op, addresses)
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

    def before_wait(self, is_it: Callable[[Queued], bool], last_ticket: int) -> Queued | None:
        """The latest such call that still has its Work."""
        with self.lock:
            calls = (q for queue in self.queues.values() for q in reversed(queue) if q.work)
            queued = next(filter(is_it, calls), None)
            if queued:
                queued.awaited_after = queued.awaited_after or last_ticket
            return queued

    def after_wait(self, queued: Queued) -> None:
        """An event takes the Work's place, unless it would also wait for a later call."""
        with self.lock:
            queue = self.queues.get(queued.communicator, ())
            is_late = any(q.awaited_after and q.tickets > queued.tickets for q in queue)
            if queued.work and not is_late and not self.captures.threads:
                stream = module_of(queued.device).current_stream(queued.device)
                queued.ended, queued.work = event_on(queued.device, stream), None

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
        """Of the first call that a stream waits for, or else of `needed`.

        Without either, or if the stream has not come to that, it is the oldest call that runs.
        """
        with self.lock:
            calls = [] if self.captures.threads else self.all_queued()
            heads = [queue[0] for queue in self.queues.values() if calls]
            running = sorted((q for q in heads if q.reached.query()), key=lambda q: q.tickets)
            awaited = [queued for queued in calls if queued.awaited_after]
            first = min(awaited, key=lambda queued: queued.awaited_after, default=needed)
            own = [q for q in running if first and q.communicator == first.communicator]
            if not running:
                return None
            chosen = (own or [q for q in running if not q.is_message] or running)[0]
            since = first.awaited_after if first and own else chosen.tickets[-1]
            behind = [
                ticket
                for queued in calls
                if queued is not chosen
                and (
                    queued.communicator == chosen.communicator
                    or (queued.tickets[0] > since and not queued.reached.query())
                )
                for ticket in queued.tickets
            ]
            return Obstacle(chosen.tickets, behind, bool(own))

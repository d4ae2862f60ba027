"""Whether the threads that use one group take turns in an order that the program fixes.

Each thread knows, for each sequence of calls, the latest ticket that is certain to lie in its past.
It passes that on through Python's means of synchronization, as a vector clock is passed on. A lock
passes nothing on, since it keeps calls apart and leaves their order to chance.
"""

from __future__ import annotations

import concurrent.futures
import queue
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .. import internals
from ..guard import Call, Guard
from ..locations import line_in_thread, own_calls

Future = concurrent.futures.Future
SIGNALS: list[tuple[Any, str]] = [
    (threading.Event, "set"),
    (threading.Semaphore, "release"),
    (threading.BoundedSemaphore, "release"),
    (threading.Barrier, "wait"),
    (threading.Condition, "notify"),
    (queue.Queue, "put"),
    (queue.Queue, "task_done"),
    (Future, "set_result"),
    (Future, "set_exception"),
    (torch.futures.Future, "set_result"),
]
WAITS: list[tuple[Any, str]] = [
    (threading.Event, "wait"),
    (threading.Event, "is_set"),
    (threading.Semaphore, "acquire"),
    (threading.Semaphore, "__enter__"),
    (threading.Barrier, "wait"),
    (threading.Condition, "wait"),
    (threading.Condition, "wait_for"),
    (queue.Queue, "get"),
    (queue.Queue, "join"),
    (Future, "result"),
    (Future, "exception"),
    (Future, "done"),
    (torch.futures.Future, "wait"),
]


@dataclass
class Past:
    """Of a thread, or of an object through which threads signal."""

    tickets: dict[Hashable, int] = field(default_factory=dict)  # by sequence
    origin: str = ""  # the user's line that started the thread, or submitted the task
    runner: int = 0  # of a task: the thread that runs it
    has_posted: bool = False  # of a thread

    def learn(self, other: Past) -> None:
        for sequence, ticket in other.tickets.copy().items():
            if ticket > self.tickets.get(sequence, 0):
                self.tickets[sequence] = ticket


class Turn(NamedTuple):
    ticket: int
    thread: str
    at: str
    op: str


def programs_thread(ident: int) -> threading.Thread | None:
    """None for a thread of autograd's or gloo's, which Python has not started."""
    thread = next((t for t in threading.enumerate() if t.ident == ident), None)
    return None if thread is None or internals.is_foreign(thread) else thread


class Threads:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.pasts = WeakIdKeyDictionary()  # of Past
        self.own = threading.local()
        self.turns: dict[Hashable, Turn] = {}  # the latest of each sequence

    def install(self) -> None:
        observe = self.guard.observe
        for owner, name in SIGNALS:
            observe(owner, name, before=self.signal)
        for owner, name in WAITS:
            observe(owner, name, after=self.after_wait)
        observe(threading.Thread, "start", before=self.hand_over)
        observe(threading.Thread, "join", after=self.after_join)
        observe(threading.Thread, "is_alive", after=self.after_join)
        observe(Future, "__init__", after=self.hand_over)
        observe(Future, "set_running_or_notify_cancel", before=self.begin_task)
        internals.observe_waits_for_many(self.guard, self.learn_from)

    def current(self) -> threading.Thread | None:
        if getattr(self.own, "thread", None) is None:
            self.own.thread = programs_thread(threading.get_ident())
        thread: threading.Thread | None = self.own.thread
        return thread

    def past_of(self, owner: Any) -> Past:
        past: Past = self.pasts.get(owner) or self.pasts.setdefault(owner, Past())
        return past

    def signal(self, call: Call) -> None:
        if not torch.compiler.is_compiling() and self.turns and (thread := self.current()):
            self.past_of(call.positional[0]).learn(self.past_of(thread))

    def learn_from(self, owners: Any) -> None:
        if self.turns and (thread := self.current()):
            for past in filter(None, map(self.pasts.get, owners)):
                self.past_of(thread).learn(past)

    def after_wait(self, call: Call, *_outcome: Any) -> None:
        if not torch.compiler.is_compiling():
            self.learn_from(call.positional[:1])

    def after_join(self, call: Call, *_outcome: Any) -> None:
        if not torch.compiler.is_compiling() and call.positional[0] not in threading.enumerate():
            self.learn_from(call.positional[:1])

    def hand_over(self, call: Call, *_outcome: Any) -> None:
        if not torch.compiler.is_compiling():
            self.signal(call)
            self.past_of(call.positional[0]).origin = self.line()

    def begin_task(self, call: Call) -> None:
        self.learn_from(call.positional[:1])
        task = self.past_of(call.positional[0])
        task.runner = threading.get_ident()
        if (thread := self.current()) and thread is not threading.main_thread():
            self.past_of(thread).origin = task.origin

    def line(self) -> str:
        thread = self.current()
        return line_in_thread(next(own_calls())[0], self.past_of(thread).origin if thread else "")

    def are_there_others(self) -> bool:
        """Whether a thread but the main one is alive that has posted, or is no daemon."""
        others = (t for t in threading.enumerate() if t is not threading.main_thread())
        return any(not t.daemon or self.past_of(t).has_posted for t in others)

    def take_turn(self, sequence: Hashable, ticket: int, at: str, op: str) -> Turn | None:
        """The call before this one, unless that is certain to have come first."""
        thread = self.current()
        # The workers of a ThreadPool get their tasks through a queue that cannot be observed.
        if thread is None or type(thread).__module__ == "multiprocessing.dummy":
            return None
        past = self.past_of(thread)
        past.has_posted, tickets = True, past.tickets
        last = self.turns.get(sequence)
        is_ordered = last is None or tickets.get(sequence, 0) >= last.ticket
        self.turns[sequence] = Turn(ticket, thread.name, at, op)
        tickets[sequence] = ticket
        return None if is_ordered else last

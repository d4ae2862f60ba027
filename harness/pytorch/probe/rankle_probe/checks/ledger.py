"""A rank's ledger: what it has posted, what has ended, and what it waits for."""

from __future__ import annotations

import collections
import threading
import time
from dataclasses import dataclass
from typing import Any

from ..guard import Guard
from ..locations import TORCH, calls_so_far, main_frame, users_line

POLL_SECONDS = 0.2
MOST_IN_FLIGHT = 1024
MOST_GROUPS = 4096


@dataclass(frozen=True)
class Group:
    key: str  # the same on all its members, and on no other group
    name: str
    members: tuple[int, ...]


@dataclass
class Flight:
    ticket: int
    work: Any  # held, so that the program gets this very object
    is_collective: bool


def patience() -> float:
    """Seconds until a wait counts. Another thread may yet make the call that a peer waits for."""
    has_others = sum(not thread.daemon for thread in threading.enumerate()) > 1
    return 3.5 if has_others else POLL_SECONDS


class Ledger:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.channel = guard.channel
        self.lock = threading.RLock()
        self.groups: set[Group] = set()
        self.sequences: collections.Counter[tuple[str, str, int]] = collections.Counter()
        self.flights: dict[int, Flight] = {}  # by the id of the work, oldest first
        self.ended: list[int] = []  # and not yet told
        self.last_ticket = 0
        self.awaited = 0  # by the main thread; -1 for something that has no ticket
        self.is_closed = False

    def begin_world(self) -> None:
        """PyTorch names its groups afresh after each init_process_group."""
        self.groups.clear()
        self.sequences.clear()
        self.channel.send("world")

    def post(self, group: Group, op: str, **signature: Any) -> int:
        location = users_line(calls_so_far())
        is_message = op in ("send", "receive")
        line = (group.key, op, signature["peer"]) if is_message else (group.key, "", 0)
        with self.lock:
            if self.last_ticket == 0:
                threading.Thread(
                    target=self.guard.run, args=[self.watch], name="rankle", daemon=True
                ).start()
            if group not in self.groups:
                if len(self.groups) == MOST_GROUPS:
                    raise OverflowError(f"more than {MOST_GROUPS} groups and tags")
                self.groups.add(group)
                self.channel.send("group", **vars(group))
            self.last_ticket += 1
            self.tell(
                "post",
                ticket=self.last_ticket,
                group=group.key,
                sequence=self.sequences[line],
                op=op,
                at=location,
                **signature,
            )
            self.sequences[line] += 1
            return self.last_ticket

    def follow(self, ticket: int, work: Any, is_collective: bool) -> None:
        with self.lock:
            self.flights[id(work)] = Flight(ticket, work, is_collective)
            if len(self.flights) > MOST_IN_FLIGHT:
                self.end(next(iter(self.flights)))

    def end(self, key: int) -> None:
        with self.lock:
            if flight := self.flights.pop(key, None):
                self.ended.append(flight.ticket)

    def tell(self, kind: str, **fields: Any) -> None:
        """Sends a message, and with it the tickets that have ended since the last."""
        with self.lock:
            for key, flight in list(self.flights.items()):
                if flight.is_collective and flight.work.is_completed():
                    self.end(key)
            ended, self.ended = self.ended, []
            self.channel.send(kind, ended=ended, **fields)

    def tell_ends(self) -> None:
        if self.flights or self.ended:
            self.tell("wait", ticket=0)

    def begin_wait(self, ticket: int) -> int:
        if threading.current_thread() is threading.main_thread():
            self.awaited = ticket
        return ticket

    def end_wait(self) -> None:
        self.begin_wait(0)

    def watch(self) -> None:
        """Reports a wait once the main thread has stood in one place from one poll to the next.

        DDP and FSDP wait inside C++, where no wrapper sees it. There, a thread that sleeps in
        torch's own code is taken to wait for the oldest collective in flight.
        """
        clock = time.pthread_getcpuclockid(threading.main_thread().ident or 0)
        place_before, work_before, told, moved_at = None, 0.0, 0, 0.0
        while True:
            time.sleep(POLL_SECONDS)
            frame = main_frame()
            if not frame or self.is_closed or self.channel.is_silent or self.guard.has_failed:
                return
            place = (frame.f_code, frame.f_lasti, self.last_ticket, self.awaited)
            del frame  # or it would keep the program's tensors alive
            work = time.clock_gettime(clock)
            sleeps = work - work_before < POLL_SECONDS / 10
            ticket = 0
            if place != place_before:
                moved_at = time.monotonic()
            stands = time.monotonic() - moved_at >= patience()
            if stands and self.awaited:
                ticket = max(self.awaited, 0)
            elif stands and sleeps and place[0].co_filename.startswith(TORCH):
                ticket = self.oldest_collective()
            if ticket or told or self.flights or self.ended:
                self.tell("wait", ticket=ticket)
            place_before, work_before, told = place, work, ticket

    def oldest_collective(self) -> int:
        with self.lock:
            flights = [flight for flight in self.flights.values() if flight.is_collective]
            return next((flight.ticket for flight in flights if not flight.work.is_completed()), 0)

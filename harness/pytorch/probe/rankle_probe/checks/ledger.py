"""A rank's ledger: what it has posted, and what has ended."""

from __future__ import annotations

import collections
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ..guard import Guard
from ..locations import calls_so_far, users_line
from .streams import Streams
from .threads import Threads

MOST_IN_FLIGHT = 1024
MOST_GROUPS = 4096


@dataclass(frozen=True)
class Group:
    key: str  # the same on all its members, and on no other group
    name: str
    members: tuple[int, ...]
    device: torch.device | None = field(default=None, compare=False)  # if its calls are only queued
    untagged_key: str = ""  # if it is one tag of a process group


class Posted(NamedTuple):
    ticket: int
    group: Group
    op: str
    at: str
    is_replayed: bool = False  # under NCCL's ordering


@dataclass
class Flight:
    posted: Posted
    work: Any  # held, so that the program gets this very object
    is_collective: bool
    shows_its_end: bool  # gloo's reduce-scatter never says that it is completed


class Ledger:
    def __init__(self, guard: Guard, threads: Threads, start_watching: Callable[[], None]) -> None:
        self.channel = guard.channel
        self.threads = threads
        self.start_watching = start_watching
        # Without the probe's wrapper, since only the program's own calls are waits.
        self.is_completed = inspect.unwrap(dist.Work.is_completed)
        self.lock = threading.RLock()
        self.groups: set[Group] = set()
        self.sequences: collections.Counter[tuple[str, str, int]] = collections.Counter()
        self.flights: dict[int, Flight] = {}  # on the host, by the id of the work, oldest first
        self.streams = Streams(self.channel.captures, self.is_completed)
        self.has_used_the_host = False  # to communicate
        self.ended: list[int] = []  # and not yet told
        self.last_ticket = 0
        self.has_shared_group = False
        self.is_closed = False

    def begin_world(self) -> None:
        """PyTorch names its groups afresh after each init_process_group."""
        self.groups.clear()
        self.sequences.clear()
        self.threads.turns.clear()
        self.channel.send("world")

    def post(self, group: Group, op: str, **fields: Any) -> Posted:
        """`fields` may give a `sequence` in place of the ledger's own count."""
        thread = self.threads.current()
        if thread is None or thread is threading.main_thread():
            at = users_line(calls_so_far())
        else:
            at, fields["thread"] = self.threads.line(), thread.name
        is_message = op in ("send", "receive")
        line = (group.key, op, fields["peer"]) if is_message else (group.key, "", 0)
        with self.lock:
            if self.last_ticket == 0:
                self.start_watching()
            if group not in self.groups:
                if len(self.groups) == MOST_GROUPS:
                    raise OverflowError(f"more than {MOST_GROUPS} groups and tags")
                self.groups.add(group)
                self.channel.send("group", key=group.key, name=group.name, members=group.members)
            self.last_ticket += 1
            posted = Posted(self.last_ticket, group, op, at, "order" in fields)
            if len(group.members) > 1 and not fields.get("is_setup"):
                self.take_turn(line, posted)
                self.has_used_the_host |= group.device is None
            fields.setdefault("sequence", self.sequences[line])
            self.tell("post", ticket=posted.ticket, group=group.key, op=op, at=at, **fields)
            self.sequences[line] += 1
            return posted

    def take_turn(self, line: tuple[str, str, int], posted: Posted) -> None:
        other = self.threads.take_turn(line, posted.ticket, posted.at, posted.op)
        if other and not self.has_shared_group:
            self.has_shared_group = True
            calls = [other._asdict(), self.threads.turns[line]._asdict()]
            self.channel.send("unordered", group=posted.group.name, calls=calls)

    def follow(self, flight: Flight) -> None:
        with self.lock:
            self.flights[id(flight.work)] = flight
            if len(self.flights) > MOST_IN_FLIGHT:
                self.end(next(iter(self.flights)))

    def end(self, key: int) -> None:
        with self.lock:
            if flight := self.flights.pop(key, None):
                self.ended.append(flight.posted.ticket)
                if flight.is_collective:
                    self.end_hidden(flight.posted)

    def end_hidden(self, later: Posted | None = None) -> None:
        """Those that hide their end are over once a later call on their group is, or the step."""
        with self.lock:
            for key, flight in list(self.flights.items()):
                if later and flight.posted.ticket > later.ticket:
                    break
                if not flight.shows_its_end and (not later or flight.posted.group == later.group):
                    del self.flights[key]
                    self.ended.append(flight.posted.ticket)

    def tell(self, kind: str, **fields: Any) -> None:
        """Sends a message, and with it the tickets that have ended since the last."""
        with self.lock:
            for key, flight in list(self.flights.items()):
                if flight.is_collective and self.is_completed(flight.work):
                    self.end(key)
            ended, self.ended = self.ended + self.streams.take_ended(), []
            self.channel.send(kind, ended=ended, **fields)

    def tell_ends(self) -> None:
        self.end_hidden()
        if self.may_have_ends():
            self.tell("wait", ticket=0)

    def may_have_ends(self) -> bool:
        return bool(self.flights or self.ended or self.streams.queues or self.streams.dropped)

    def unfinished(self) -> list[int]:
        """The tickets of the collectives that are known to be in flight, oldest first."""
        with self.lock:
            return [
                flight.posted.ticket
                for flight in self.flights.values()
                if flight.is_collective
                and not self.is_completed(flight.work)
                and (flight.shows_its_end or flight.posted.ticket == self.last_ticket)
            ]

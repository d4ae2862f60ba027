"""What each of a rank's threads is waiting for. A thread of the probe's own reports it."""

from __future__ import annotations

import concurrent.futures
import datetime
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from .. import internals
from ..guard import Call, Guard
from ..locations import TORCH, frames_from, line_in_thread, place_of
from .ledger import Ledger
from .stalls import Stalls
from .streams import Obstacle
from .threads import Threads, programs_thread

POLL_SECONDS = 0.2
LONG_WAIT_SECONDS = 60
MOST_OTHER_WAITS = 4


class Wait(NamedTuple):
    ticket: int = 0
    what: str = ""  # if it has no ticket: "for a future"
    is_endless: bool = True  # a wait with a short limit will end, so it is no part of a deadlock
    behind: tuple[int, ...] = ()  # of a future: the tickets that must end before it can
    thread: Callable[[], int] | None = None  # gives the thread that it waits for, or 0
    drains: bool = False  # it first waits for all that is queued on the device


def is_endless(limit: Any) -> bool:
    seconds = limit.total_seconds() if isinstance(limit, datetime.timedelta) else limit
    return not isinstance(seconds, (int, float)) or not 0 < seconds < LONG_WAIT_SECONDS


def blocked_in(frame: FrameType) -> str:
    """A wait in Python's own library, which any thread may end."""
    is_waiting = frame.f_globals is vars(threading) and frame.f_code.co_name == "wait"
    return "for another thread" if is_waiting else ""


class Waits:
    def __init__(self, guard: Guard, threads: Threads) -> None:
        self.guard = guard
        self.threads = threads
        self.current: dict[int, Wait] = {}  # by thread

    def install(self) -> None:
        ends: dict[str, Any] = {"after": self.end, "failed": self.end}
        self.guard.observe(threading.Thread, "join", before=self.before_join, **ends)
        for name in "result", "exception":
            self.guard.observe(concurrent.futures.Future, name, before=self.before_result, **ends)

    def begin(self, wait: Wait) -> int:
        self.current[threading.get_ident()] = wait
        return wait.ticket

    def end(self, *_outcome: Any) -> None:
        self.current.pop(threading.get_ident(), None)

    def before_join(self, call: Call) -> None:
        thread, limit = call.positional[0], call.argument(1, "timeout")
        self.begin(Wait(0, "for a thread", is_endless(limit), thread=lambda: thread.ident or 0))

    def before_result(self, call: Call) -> None:
        task, limit = self.threads.past_of(call.positional[0]), call.argument(1, "timeout")
        self.begin(Wait(0, "for a future", is_endless(limit), thread=lambda: task.runner))

    def start(self, ledger: Ledger) -> None:
        watch = Watch(self, ledger).run
        threading.Thread(target=self.guard.run, args=[watch], name="rankle", daemon=True).start()


class Stand(NamedTuple):
    """Where a thread was at the last poll."""

    place: Any
    since: float
    cpu_seconds: float


class Watch:
    """Reports a wait once its thread has stood in one place from one poll to the next."""

    def __init__(self, waits: Waits, ledger: Ledger) -> None:
        self.waits = waits
        self.ledger = ledger
        self.main = threading.main_thread().ident or 0
        self.clock = time.pthread_getcpuclockid(self.main)
        self.stands: dict[int, Stand] = {}
        self.stalls = Stalls(ledger.streams)

    def run(self) -> None:
        ledger, guard, has_told = self.ledger, self.waits.guard, False
        while True:
            time.sleep(POLL_SECONDS)
            if ledger.is_closed or guard.channel.is_silent or guard.has_failed:
                return
            ledger.streams.select_device()
            # The frames must not outlive the poll, or they would keep the program's tensors alive.
            (tickets, behind, _), others = self.poll(sys._current_frames())
            if tickets or others or has_told or ledger.may_have_ends():
                ledger.tell(
                    "wait",
                    ticket=tickets[0] if tickets else 0,
                    batch=tickets[1:],
                    behind=behind,
                    others=others,
                    has_threads=self.waits.threads.are_there_others(),
                )
            has_told = bool(tickets or others)

    def poll(self, frames: dict[int, FrameType]) -> tuple[Obstacle, list[dict[str, Any]]]:
        """The call without which the rank cannot go on, if any; and any other waits."""
        now, cpu_seconds = time.monotonic(), time.clock_gettime(self.clock)
        before, self.stands = self.stands, {}
        standing: dict[int, Wait] = {}
        for ident, frame in frames.items():
            wait = self.waits.current.get(ident)
            if ident != self.main and not wait:
                continue
            place = (frame.f_code, frame.f_lasti, self.ledger.last_ticket, wait)
            last = before.get(ident)
            stands = last is not None and last.place == place
            self.stands[ident] = Stand(place, last.since if last and stands else now, cpu_seconds)
            if last and stands:
                sleeps = cpu_seconds - last.cpu_seconds < POLL_SECONDS / 10
                wait = self.resolve(wait) if wait else self.guess(frame) if sleeps else None
                if wait:
                    standing[ident] = wait
        ticket = self.blocking_ticket(standing, now)
        obstacle = self.on_device(frames[self.main], ticket, (now, cpu_seconds))
        if obstacle is None:
            obstacle = Obstacle([ticket] if ticket else [], [], True)
        shown = [(i, w) for i, w in standing.items() if w.ticket not in (0, *obstacle.tickets)]
        if self.main in standing and not standing[self.main].ticket:
            shown.insert(0, (self.main, standing[self.main]))
        return obstacle, [self.describe(i, w, frames[i]) for i, w in shown[:MOST_OTHER_WAITS]]

    def on_device(
        self, frame: FrameType, ticket: int, clocks: tuple[float, float]
    ) -> Obstacle | None:
        """None if the main thread is known to wait on the host, where `ticket` says for what.

        On a GPU, backward's calls come from autograd's thread, for which the main thread waits.
        """
        waits = self.waits.current.copy()
        of_autograd = (wait for ident, wait in waits.items() if not programs_thread(ident))
        wait = waits.get(self.main) or next(of_autograd, None)
        streams = self.ledger.streams
        is_queued = wait is not None and (wait.drains or streams.find(wait.ticket) is not None)
        if ((wait or ticket) and not is_queued) or not streams.queues:
            return None
        has_other_means = self.ledger.has_used_the_host or self.waits.threads.are_there_others()
        obstacle = self.stalls.poll(frame, wait.ticket if wait else 0, clocks, has_other_means)
        if not obstacle or (wait and not wait.is_endless):
            return Obstacle([], [], False)
        return (
            obstacle._replace(behind=[*obstacle.behind, wait.ticket])
            if wait and wait.drains
            else obstacle
        )

    def resolve(self, wait: Wait) -> Wait:
        if not wait.behind:
            return wait
        unfinished = self.ledger.unfinished()
        return Wait(
            next((t for t in wait.behind if t in unfinished), 0), wait.what, wait.is_endless
        )

    def guess(self, frame: FrameType) -> Wait | None:
        """What the main thread sleeps in, where no wrapper has seen it begin.

        DDP and FSDP wait inside C++. So a thread that sleeps in torch's own code is taken to wait
        for the oldest collective in flight.
        """
        if frame.f_code.co_filename.startswith(TORCH):
            return next(map(Wait, self.ledger.unfinished()), None)
        if internals.is_joining_at_exit(frame):
            joined = [t.ident or 0 for t in threading.enumerate() if not t.daemon]
            waiting = [i for i in joined if i != self.main and i in self.waits.current]
            return Wait(0, "for a thread", thread=lambda: waiting[0] if waiting else 0)
        has_others = any(wait.ticket for wait in self.waits.current.copy().values())
        return Wait(0, blocked_in(frame), False) if has_others and blocked_in(frame) else None

    def blocking_ticket(self, standing: dict[int, Wait], now: float) -> int:
        """The main thread's, or that of the thread which it waits for."""
        ident = self.main
        for _ in standing:
            wait = standing.get(ident)
            if not wait or not wait.is_endless:
                break
            if wait.ticket:
                # Another thread may yet make the call that a peer waits for.
                has_others = self.waits.threads.are_there_others()
                patience = 3.5 if has_others or len(standing) > 1 else POLL_SECONDS
                return wait.ticket if now - self.stands[ident].since >= patience else 0
            ident = wait.thread() if wait.thread else 0
        return 0

    def describe(self, ident: int, wait: Wait, frame: FrameType) -> dict[str, Any]:
        thread = programs_thread(ident)
        origin = self.waits.threads.past_of(thread).origin if thread else ""
        has_line = any(place_of(f.f_code.co_filename)[0] == 0 for f, _ in frames_from(frame))
        return {
            "ticket": wait.ticket,
            "what": wait.what,
            "is_main": ident == self.main,
            "at": line_in_thread(frame, origin) if has_line or origin else "",
        }

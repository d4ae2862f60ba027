"""Uses of a buffer between the posting of an asynchronous operation and the wait for it.

Only the program's waits end that time, and never the operation's own progress. So what is told here
is the same on every run.
"""

from __future__ import annotations

import collections
import re
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef

from .. import internals
from ..guard import Guard
from ..locations import STANDARD_LIBRARY, own_calls, place_of, users_line
from .ledger import Posted
from .regions import Region, Use, region_of, storage_of, tensors_among, uses_in
from .use_watcher import UseWatcher

MOST_PENDING = 1024
# Each call of PyTorch that is looked at costs some microseconds, and so does each posting. A line
# that posts is watched until it has cost this many, and this many more for each step.
FIRST_CALLS = 20000
CALLS_PER_STEP = 50
COST_OF_POSTING = 25


class Buffer(NamedTuple):
    region: Region
    storage: StorageWeakRef  # keeps the region's key from being given to another storage
    is_written: bool  # by the operation; otherwise it is only sent


@dataclass
class Pending:
    posted: Posted
    buffers: list[Buffer]
    handles: list[weakref.ref[Any]] = field(default_factory=list)  # its Work, and its futures

    def conflicts_with(self, use: Use, region: Region) -> bool:
        buffers = [buffer for buffer in self.buffers if buffer.region.storage == region.storage]
        is_sent = any(not b.is_written and b.region.holds(region) for b in buffers)
        if is_sent and not use.writes and self.posted.op == "all_gather":
            return False  # a gather in place leaves the rank's own part as it is
        return any(
            (b.region.meets if use.is_whole else b.region.holds)(region)
            for b in buffers
            if use.writes or b.is_written
        )


def buffers_of(op: str, call: dict[str, Any], group: Any) -> list[Use]:
    """What an operator does to each of its tensors on this rank."""
    is_root = call.get("root_rank") == group.rank()
    in_place = {"send": False, "broadcast": not is_root, "reduce": is_root}.get(op, True)
    return [
        Use(tensor, in_place if name == "tensors" else name.startswith("output"))
        for name, value in call.items()
        if name == "tensors" or name.startswith(("input", "output"))
        for tensor in tensors_among(value)
    ]


def is_left_to_the_user() -> bool:
    """Whether the user's own code gets the Work of the operation that is being posted."""
    is_direct = True
    for frame, _ in own_calls():
        code, file = frame.f_code, frame.f_code.co_filename
        distance = place_of(file)[0]
        if file.endswith(internals.PLUMBING):
            is_direct = False
            if code.co_name in ("send", "recv"):
                return False
            if "async_op" in code.co_varnames and not frame.f_locals["async_op"]:
                return False
        elif distance == 0:
            return not is_direct or internals.is_method_call(code.co_names)
        elif distance != 3 and not file.endswith(internals.WRAPPERS):
            if file != f"{STANDARD_LIBRARY}contextlib.py":
                return False
    return False


def is_the_probes_own() -> bool:
    """Whether a hook of another check has made the call, within the hook that looks at it."""
    return sum(frame.f_code is Guard.run.__code__ for frame, _ in own_calls()) > 1


class Races:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.channel = guard.channel
        self.watcher = UseWatcher(guard, self.see, lambda: bool(self.pending))
        self.newest = threading.local()  # its Work must live until the program has it
        self.begin_rank()

    def begin_rank(self) -> None:
        self.lock = threading.RLock()
        self.pending: dict[int, Pending] = {}  # by ticket
        self.by_storage: dict[int, set[int]] = {}
        self.by_handle: dict[int, int] = {}  # by its id
        self.lines: collections.Counter[str] = collections.Counter()  # of those that are pending
        self.costs: collections.Counter[str] = collections.Counter()  # by line
        self.allowance = FIRST_CALLS
        self.has_told = False

    # Posting

    def post(self, posted: Posted, call: dict[str, Any], group: Any, work: Any) -> None:
        is_new = work is not None and self.costs[posted.at] < self.allowance and not self.has_told
        is_new = is_new and is_left_to_the_user() and not internals.may_be_waited_for_by_tensor()
        uses = buffers_of(posted.op, call, group) if is_new or self.pending else []
        for use in uses:
            self.examine(use, posted.op)
        if not is_new or not uses or self.has_told:
            return
        is_gloo = self.channel.settings.virtual_gpus or "cpu:gloo" in dist.get_backend_config(group)
        if not is_gloo or not uses[0].tensor.is_cpu:
            reason = "races are looked for only on gloo, and in the host's memory"
            self.channel.note_gap(reason, self.guard.checks, "part")
            return
        buffers = [
            Buffer(region, StorageWeakRef(use.tensor.untyped_storage()), use.writes)
            for use in uses
            if (region := region_of(use.tensor))
        ]
        with self.lock:
            self.pending[posted.ticket] = Pending(posted, buffers)
            for buffer in buffers:
                self.by_storage.setdefault(buffer.region.storage, set()).add(posted.ticket)
            self.lines[posted.at] += 1
            self.costs[posted.at] += COST_OF_POSTING
            self.add_handle(posted.ticket, work)
            self.newest.work = work
            if len(self.pending) > MOST_PENDING:
                self.drop(next(iter(self.pending)))
        self.watcher.settle()

    def add_handle(self, ticket: int, handle: Any) -> None:
        self.pending[ticket].handles.append(weakref.ref(handle))
        self.by_handle[id(handle)] = ticket

    # Waiting

    def ticket_of(self, handle: Any) -> int:
        """0 unless it is the Work or a future of a pending operation."""
        pending = self.pending.get(self.by_handle.get(id(handle), 0))
        is_its = pending and any(reference() is handle for reference in pending.handles)
        return pending.posted.ticket if pending and is_its else 0

    def drop(self, ticket: int) -> None:
        with self.lock:
            if not (pending := self.pending.pop(ticket, None)):
                return
            for storage in {buffer.region.storage for buffer in pending.buffers}:
                self.by_storage[storage].discard(ticket)
                if not self.by_storage[storage]:
                    del self.by_storage[storage]
            self.lines[pending.posted.at] -= 1
            if not self.lines[pending.posted.at]:
                del self.lines[pending.posted.at]
            if len(self.by_handle) > 4 * len(self.pending):
                self.by_handle = {k: t for k, t in self.by_handle.items() if t in self.pending}

    def release(self, handle: Any) -> None:
        """The program has waited for it, or has left the wait to something that is not seen."""
        if ticket := self.ticket_of(handle):
            self.newest.work = None
            self.drop(ticket)
            self.watcher.settle()

    def give_future(self, work: Any, future: Any) -> None:
        if internals.is_in_backward() and self.is_in_comm_hook():
            self.release(work)
        with self.lock:
            if ticket := self.ticket_of(work):
                self.add_handle(ticket, future)

    @staticmethod
    def is_in_comm_hook() -> bool:
        """DDP waits for the future that its hook returns, and demands an argument of this name."""
        codes = (frame.f_code for frame, _ in own_calls())
        return any("bucket" in code.co_varnames[: code.co_argcount] for code in codes)

    def pass_barrier(self, barrier: Posted) -> None:
        """Gloo's barrier waits for the group's earlier collectives, which no other call does.

        It also shows that a peer has come past its receive, if it has one.
        """
        for ticket, pending in list(self.pending.items()):
            group, op = pending.posted.group, pending.posted.op
            is_covered = op == "send" or (op != "receive" and group == barrier.group)
            if ticket < barrier.ticket and is_covered:
                self.drop(ticket)
        self.watcher.settle()

    # Uses

    def see(self, function: Any, arguments: Any, named: dict[str, Any], result: Any) -> None:
        if not self.pending or self.channel.is_silent:
            return
        if threading.get_ident() != threading.main_thread().ident:  # in a copy of its stack
            return
        for tensor in tensors_among((arguments, [*named.values()])):
            if storage_of(tensor) in self.by_storage:
                self.see_buffer(function, arguments, named, result)
                break
        for line in [*self.lines]:
            self.costs[line] += 1
            if self.costs[line] > self.allowance + FIRST_CALLS:
                for ticket in [t for t, p in [*self.pending.items()] if p.posted.at == line]:
                    self.drop(ticket)

    def see_buffer(self, function: Any, arguments: Any, named: dict[str, Any], result: Any) -> None:
        name = getattr(function, "__name__", "").partition(".")[0]
        module = getattr(function, "__module__", None) or ""
        is_operation = module.startswith("torch.distributed") or module.endswith(".c10d")
        if not is_operation and not is_the_probes_own():
            for use in uses_in(name, arguments, named, result):
                self.examine(use, re.sub(r"^_{2}(.+)_{2}$", r"\1", name))

    def examine(self, use: Use, name: str) -> None:
        tickets = self.by_storage.get(storage_of(use.tensor))
        if not tickets or not (region := region_of(use.tensor)):
            return
        for pending in filter(None, map(self.pending.get, sorted(tickets))):
            if pending.conflicts_with(use, region):
                return self.tell(pending.posted, use, name)

    def tell(self, posted: Posted, use: Use, name: str) -> None:
        if any(isinstance(f.f_locals.get("self"), torch.optim.Optimizer) for f, _ in own_calls()):
            name = "the optimizer"
        self.has_told = True
        self.channel.send(
            "early_use",
            op=posted.op,
            group=posted.group.name,
            posted_at=posted.at,
            use=name,
            writes=use.writes,
            at=users_line(own_calls()),
        )
        for ticket in list(self.pending):
            self.drop(ticket)

    def after_step(self, tensors: list[torch.Tensor], has_used_all: bool) -> None:
        """Looks at a step of PyTorch's own optimizers even if its calls could not be watched."""
        for tensor in tensors if self.pending and has_used_all else ():
            if tensor.grad is not None:
                self.examine(Use(tensor.grad, False), "the optimizer")
        self.newest.work = None
        self.allowance += CALLS_PER_STEP
        for ticket, pending in list(self.pending.items()):
            if all(buffer.storage.expired() for buffer in pending.buffers):
                self.drop(ticket)
        self.watcher.settle()

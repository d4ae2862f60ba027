"""Puts PyTorch's communication into the ledger.

Every operation of a process group, DDP's and FSDP's too, passes the dispatcher as a c10d operator.
A kernel under the BackendSelect key sees it there, and hands it on.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.weak import WeakIdKeyDictionary

from .. import internals
from ..guard import Call, Guard
from ..modules import Modules
from ..parameters import Parameters
from .check import Check
from .ledger import Flight, Group, Ledger, Posted
from .ordering import Ordering
from .purposes import purpose_of
from .races import Races
from .regions import tensors_among
from .streams import Queued, address_of, only_queues
from .threads import Threads
from .waits import Wait, Waits, is_endless

# Each operator's name in the ledger, the nearest of Rankle's own operations, and the argument that
# holds one member's part.
OPERATORS = {
    "allreduce_": ("all_reduce", "all_reduce", "tensors"),
    "allreduce_coalesced_": ("all_reduce", "all_reduce", "tensors"),
    "broadcast_": ("broadcast", "broadcast", "tensors"),
    "reduce_": ("reduce", "reduce", "tensors"),
    "allgather_": ("all_gather", "all_gather", "input_tensors"),
    "_allgather_base_": ("all_gather", "all_gather", "input_tensor"),
    "allgather_coalesced_": ("all_gather", "all_gather", "input_list"),
    "allgather_into_tensor_coalesced_": ("all_gather", "all_gather", "inputs"),
    "reduce_scatter_": ("reduce_scatter", "reduce_scatter", "output_tensors"),
    "_reduce_scatter_base_": ("reduce_scatter", "reduce_scatter", "output_tensor"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", "reduce_scatter", "outputs"),
    "gather_": ("gather", "reduce", "input_tensors"),
    "gather_into_tensor_": ("gather", "reduce", "input_tensor"),
    "scatter_": ("scatter", "broadcast", "output_tensors"),
    "alltoall_": ("all_to_all", "all_gather", "input_tensors"),
    "alltoall_base_": ("all_to_all", "all_gather", "input"),
    "send": ("send", "send", "tensors"),
    "recv_": ("receive", "receive", "tensors"),
    "recv_any_source_": ("receive", "receive", "tensors"),
    "barrier": ("barrier", "barrier", ""),
    "monitored_barrier_": ("monitored_barrier", "barrier", ""),
}
MOST_AXES = 6
SECONDS_AT_EXIT = 4  # for a device to end the calls that a rank has waited for


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).rpartition(".")[2]
    return name.replace("float", "f").replace("uint", "u").replace("int", "i")


def may_differ_in_size(operator: str, call: dict[str, Any], part: list[torch.Tensor]) -> bool:
    if operator in ("allgather_", "reduce_scatter_"):
        parts = call["output_tensors" if operator == "allgather_" else "input_tensors"][0]
        return len({tensor.numel() for tensor in parts}) > 1
    is_split = call.get("input_split_sizes") or call.get("output_split_sizes")
    return operator == "alltoall_" or bool(is_split) or part[0].is_sparse


def signature_of(operator: str, call: dict[str, Any], group: Group) -> dict[str, Any]:
    op, like, argument = OPERATORS[operator]
    signature: dict[str, Any] = {"op": op, "like": like}
    part = call.get(argument, [])
    part = [part] if isinstance(part, torch.Tensor) else part
    if part:
        is_plain = len(part) == 1 and part[0].dim() <= MOST_AXES
        signature["shape"] = part[0].shape if is_plain else [sum(t.numel() for t in part)]
        signature["dtype"] = dtype_name(part[0].dtype)
        signature["any_size"] = may_differ_in_size(operator, call, part)
    if "reduce_op" in call:
        signature["reduction"] = internals.reduction_of(call["reduce_op"])
    for key in "root_rank", "dst", "src":
        if key in call:
            signature["peer"] = group.members[call[key]]
    return signature


class Collectives(Check):
    name = "collectives"

    def __init__(self, guard: Guard, parameters: Parameters, modules: Modules) -> None:
        super().__init__(guard, parameters, modules)
        self.threads = Threads(guard)
        self.waits = Waits(guard, self.threads)
        self.races = Races(guard)
        self.ordering = Ordering(self.channel.settings, self.threads)
        self.ledger = self.new_ledger()
        self.library = torch.library.Library("c10d", "IMPL")  # its kernels go when it does
        self.from_anyone: dict[int, tuple[Any, dict[str, Any]]] = {}  # by the id of the work
        self.calls = WeakIdKeyDictionary()  # by work: its Posted, and whether it is on the host
        self.futures = WeakIdKeyDictionary()  # the tickets that must end before each can
        self.functional_library = internals.functional_library()
        self.captured: set[str] = set()  # the keys of groups that a CUDA graph uses
        self.is_stock_step = False
        guard.runs_in_captures = True  # in which these hooks only note the group

    def new_ledger(self) -> Ledger:
        self.threads.turns.clear()
        return Ledger(self.guard, self.threads, lambda: self.waits.start(self.ledger))

    def install(self) -> None:
        for operator in internals.operators_of("c10d"):
            names = internals.argument_names("c10d", operator)
            if operator in OPERATORS:
                self.observe(operator, names)
            elif "process_group" in names:
                self.observe_unknown(operator)
        waits: dict[str, Any] = {"after": self.after_setup, "failed": self.after_failure}
        internals.observe_rendezvous(self.guard, before=self.before_rendezvous, **waits)
        internals.observe_new_groups(self.guard, before=self.before_new_group, **waits)
        internals.observe_new_groups(self.guard, after=self.ordering.after_new_group)
        self.guard.observe(dist, "destroy_process_group", before=self.before_destroy, **waits)
        self.threads.install()
        self.waits.install()
        self.races.watcher.install(self.modules)
        self.observe_waits()
        self.observe_batches()

    def begin_rank(self) -> None:
        self.ledger.is_closed = True
        self.ledger = self.new_ledger()
        self.ordering.waited.clear()
        self.waits.current.clear()
        self.captured.clear()
        self.races.begin_rank()

    def before_step(
        self, step: int, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]
    ) -> None:
        self.is_stock_step = type(optimizer).__module__.startswith("torch.optim.")

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        self.races.after_step(tensors, self.is_stock_step)
        self.ledger.tell_ends()

    def before_exit(self) -> None:
        """A rank would otherwise leave a call that can never end behind it, unseen."""
        deadline = time.monotonic() + SECONDS_AT_EXIT
        for queued in self.ledger.streams.all_queued():
            self.waits.begin(Wait(queued.tickets[0]))
            while self.ledger.streams.is_awaited(queued) and time.monotonic() < deadline:
                time.sleep(0.01)
        self.waits.end()
        self.ledger.tell_ends()

    # Operations

    def observe(self, operator: str, names: list[str]) -> None:
        def before(call: Call) -> tuple[Posted | None, Queued | None]:
            arguments = dict(zip(names, call.positional))  # without defaults
            posted = self.post(operator, arguments)
            queued = self.begin_queued(posted, arguments) if posted else None
            if posted and (queued or operator == "monitored_barrier_"):
                self.waits.begin(Wait(posted.ticket))
            return posted, queued

        def after(call: Call, state: tuple[Posted | None, Queued | None], result: Any) -> None:
            posted, queued = state
            if queued or operator == "monitored_barrier_":
                self.waits.end()
            if posted:
                self.follow(operator, dict(zip(names, call.positional)), posted, queued, result)

        def failed(state: tuple[Posted | None, Queued | None], error: BaseException) -> None:
            posted, queued = state
            self.after_failure(posted.ticket if posted else 0, error)
            if queued:
                self.ledger.streams.drop(queued)

        hooks: dict[str, Any] = {"before": before, "after": after, "failed": failed}
        internals.observe_operator(self.library, operator, self.guard, **hooks)

    def observe_unknown(self, operator: str) -> None:
        """One that a later PyTorch has added."""

        def before(_call: Call) -> None:
            self.note_gap(f"calls of the operator {operator} are left out", "part")

        internals.observe_operator(self.library, operator, self.guard, before=before)

    def group_of(self, call: dict[str, Any]) -> Group | None:
        group = internals.unbox_group(call["process_group"])
        members = internals.members_of(group)
        if members is None:
            self.note_gap("process groups that were made by hand are left out", "part")
            return None
        name = "world" if group is dist.group.WORLD else group.group_name
        first = next(tensors_among([*call.values()]), None)
        if first is not None and only_queues(dist.get_backend_config(group), first.device.type):
            # Each of a group's backends counts its own calls, and this one has no tags.
            return Group(f"{name} {list(members)} queued", name, members, first.device)
        key = f"{name} {list(members)}"
        if call.get("tag"):  # messages keep their order only within a tag
            name += f" tag {call['tag']}"
            return Group(f"{name} {list(members)}", name, members, untagged_key=key)
        return Group(key, name, members)

    def post(self, operator: str, call: dict[str, Any]) -> Posted | None:
        """None if it is not in the ledger."""
        group = None if self.channel.is_silent else self.group_of(call)
        if not group:
            return None
        self.parameters.note_operation(OPERATORS[operator], call, group.members)
        # One rank may replay a call that another makes eagerly, so their counts part for good.
        if self.channel.captures.threads and self.channel.captures.includes_this_thread():
            self.captured.add(group.key)
        if group.key in self.captured:
            return None
        signature = signature_of(operator, call, group)
        if operator == "recv_any_source_" and "src" not in call:
            # It meets no send as it stands, and is posted again once its source is known.
            signature.update(peer=dist.get_rank(), from_anyone=True)
        notes = purpose_of(signature, self.modules)
        if order := self.ordering.facts_of(operator, call, group):
            notes["order"] = order
        return self.ledger.post(group, **signature, **notes)

    def begin_queued(self, posted: Posted, call: dict[str, Any]) -> Queued | None:
        if posted.group.device is None:
            return None
        # With a device_id, messages use their group's communicator and not their pair's.
        is_eager = getattr(internals.unbox_group(call["process_group"]), "bound_device_id", None)
        peer = None if is_eager else call.get("dst", call.get("src"))
        results = next(filter(None, ([*tensors_among(value)] for value in call.values())))
        return self.ledger.streams.begin(posted.ticket, posted.op, posted.group.key, peer, results)

    def follow(
        self,
        operator: str,
        call: dict[str, Any],
        posted: Posted,
        queued: Queued | None,
        result: Any,
    ) -> None:
        boxed = result[-1] if isinstance(result, tuple) else result
        work = None if boxed is None else internals.unbox_work(boxed)
        self.races.post(posted, call, internals.unbox_group(call["process_group"]), work)
        if queued:
            self.ledger.streams.follow(queued, work)
            return
        if work is None:
            self.ordering.after_wait(posted)
            self.ledger.ended.append(posted.ticket)
            return
        if operator == "recv_any_source_":
            self.from_anyone[id(work)] = work, call
        is_on_host = all(tensor.is_cpu for tensor in tensors_among([*call.values()]))
        self.calls[work] = posted, is_on_host
        hides_its_end = is_on_host and posted.op == "reduce_scatter"
        is_collective = posted.op not in ("send", "receive")
        self.ledger.follow(Flight(posted, work, is_collective, not hides_its_end))

    def observe_batches(self) -> None:
        """A batch's calls are launched together as it closes, and have one Work."""

        def after_opening(*_outcome: Any) -> None:
            self.ordering.set_coalescing(True)
            self.ledger.streams.open_batch()

        def before_closing(_call: Call) -> Queued | None:
            self.ordering.set_coalescing(False)
            if batch := self.ledger.streams.close_batch():
                self.waits.begin(Wait(batch.tickets[0]))
            return batch

        def after_closing(_call: Call, batch: Queued | None, work: Any) -> None:
            if batch:
                self.waits.end()
                self.ledger.streams.follow(batch, work)

        def failed(batch: Queued | None, error: BaseException) -> None:
            if batch:
                self.after_failure(batch.tickets[0], error)
                self.ledger.streams.drop(batch)

        internals.observe_message_batches(self.guard, before=self.ordering.begin_batch)
        internals.observe_batch_openings(self.guard, after=after_opening)
        internals.observe_batch_closings(
            self.guard, before=before_closing, after=after_closing, failed=failed
        )

    # Waits

    def observe_waits(self) -> None:
        def release(call: Call, *_outcome: Any) -> None:
            self.races.release(call.positional[0])

        def release_if_done(call: Call, _state: None, is_done: bool) -> None:
            if is_done:
                self.races.release(call.positional[0])

        observe, future = self.guard.observe, internals.future_class()
        failed = self.after_failure
        observe(
            dist.Work,
            "wait",
            before=self.before_wait,
            after=self.after_wait,
            failed=lambda state, error: failed(state[0], error),
        )
        internals.observe_tensor_waits(
            self.functional_library, self.guard, after=self.after_tensor_wait
        )
        observe(dist.Work, "is_completed", after=release_if_done)
        observe(dist.Work, "boxed", after=release)
        observe(dist.Work, "get_future", after=self.after_get_future)
        internals.observe_handovers(self.guard, self.races.release)
        observe(future, "wait", before=self.before_future, after=self.waits.end, failed=failed)
        observe(future, "done", after=release_if_done)
        observe(future, "then", before=self.before_callback, after=self.after_chaining)
        observe(future, "add_done_callback", before=self.before_callback)
        internals.observe_collect_all(
            self.guard, before=self.before_callback, after=self.after_chaining
        )

    def before_wait(self, call: Call) -> tuple[int, Queued | None]:
        work = call.argument(0, "self")
        self.races.release(work)
        posted, _ = self.calls.get(work, (None, False)) if work is not None else (None, False)
        queued = self.ledger.streams.before_wait(lambda q: q.work is work, self.ledger.last_ticket)
        ticket = posted.ticket if posted else queued.tickets[0] if queued else 0
        return self.waits.begin(Wait(ticket, "", is_endless(call.argument(1, "timeout")))), queued

    def after_tensor_wait(self, call: Call, *_outcome: Any) -> None:
        streams = self.ledger.streams
        address = address_of(call.positional[0]) if streams.queues else 0
        if address and (
            queued := streams.before_wait(lambda q: address in q.addresses, self.ledger.last_ticket)
        ):
            streams.after_wait(queued)

    def after_wait(self, call: Call, state: tuple[int, Queued | None], _result: Any) -> None:
        self.waits.end()
        if state[1]:
            self.ledger.streams.after_wait(state[1])
        work = call.argument(0, "self")
        posted, is_on_host = self.calls.pop(work, (None, False))
        if posted:
            self.ordering.after_wait(posted)
        if posted and (
            is_on_host or posted.op in ("send", "receive")
        ):  # or it may not have blocked
            self.ledger.end(id(work))
        if posted and posted.op == "barrier" and self.races.pending:
            self.races.pass_barrier(posted)
        if id(work) in self.from_anyone:
            receive = {**self.from_anyone.pop(id(work))[1], "src": internals.source_of(work)}
            if posted := self.post("recv_any_source_", receive):
                self.ledger.ended.append(posted.ticket)

    def after_get_future(self, call: Call, _state: None, future: Any) -> None:
        work = call.positional[0]
        if work in self.calls:
            self.futures[future] = (self.calls[work][0].ticket,)
        self.races.give_future(work, future)

    def before_callback(self, call: Call) -> tuple[int, ...]:
        """Of a future, or of a list of them. What follows them may order any later use."""
        first = call.positional[0] if call.positional else []
        tickets: tuple[int, ...] = ()
        for future in first if isinstance(first, (list, tuple)) else [first]:
            if isinstance(future, internals.future_class()):
                self.races.release(future)
                tickets += self.futures.get(future, ())
        return tickets

    def after_chaining(self, _call: Call, tickets: tuple[int, ...], future: Any) -> None:
        if tickets:
            self.futures[future] = tickets

    def before_future(self, call: Call) -> int:
        return self.waits.begin(Wait(0, "for a future", behind=self.before_callback(call)))

    def after_failure(self, ticket: int, _error: BaseException) -> None:
        self.waits.end()
        if ticket:
            self.ledger.tell("wait_failed", ticket=ticket)

    # Making stores and groups, which returns once all the members have made the same call

    def begin_setup(self, op: str, group: Group) -> int:
        if self.channel.is_silent:
            return 0
        posted = self.ledger.post(group, op, like="barrier", is_setup=True)
        return self.waits.begin(Wait(posted.ticket))

    def after_setup(self, _call: Call, ticket: int, _result: Any) -> None:
        if ticket:
            self.waits.end()
            self.ledger.ended.append(ticket)

    def before_destroy(self, call: Call) -> int:
        """NCCL's communicators wait for their peers there, and the rank posts no more."""
        is_whole = dist.is_initialized() and call.argument(0, "group") in (None, dist.group.WORLD)
        if self.channel.is_silent or not is_whole or not any(g.device for g in self.ledger.groups):
            return 0
        everyone = Group("destroy", "world", tuple(range(dist.get_world_size())))
        fields = {"like": "barrier", "is_setup": True, "is_optional": True}
        posted = self.ledger.post(everyone, "destroy_process_group", **fields)
        return self.waits.begin(Wait(posted.ticket, drains=True))

    def before_rendezvous(self, call: Call) -> int:
        size = self.channel.identity.size
        if internals.rendezvous_of(call).size != size:
            return 0
        return self.begin_setup("rendezvous", Group("store", "world", tuple(range(size))))

    def before_new_group(self, call: Call) -> int:
        rank, size, members, name, _ = internals.new_group_of(call)
        number = internals.number_of_new_group(call)
        if members and number is not None and not self.channel.is_silent:
            self.post_members(number, members)
        if rank is None or not 0 <= rank < size:
            return 0
        op = "new_group"
        if not members:
            self.ledger.begin_world()
            op, name, members = "init_process_group", "world", range(size)
        return self.begin_setup(op, Group(f"new {name} {list(members)}", name, tuple(members)))

    def post_members(self, number: int, members: Sequence[int]) -> None:
        """Every rank must make the same calls of new_group, though only the members wait."""
        everyone = Group("new_group", "world", tuple(range(dist.get_world_size())))
        fields = {"like": "barrier", "sequence": number, "roster": [*map(int, members)]}
        posted = self.ledger.post(everyone, "new_group", is_setup=True, **fields)
        self.ledger.ended.append(posted.ticket)

"""Puts PyTorch's communication into the ledger.

Every operation of a process group, DDP's and FSDP's too, passes the dispatcher as a c10d operator.
A kernel under the BackendSelect key sees it there, and hands it on.
"""

from __future__ import annotations

import datetime
from typing import Any

import torch
import torch.distributed as dist

from .. import internals
from ..guard import Call, Guard
from ..modules import Modules
from ..parameters import Parameters
from .check import Check
from .ledger import Group, Ledger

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
LONG_WAIT_SECONDS = 60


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


def is_endless(limit: Any) -> bool:
    """A wait with a short limit of its own will end, so it is no part of a deadlock."""
    seconds = limit.total_seconds() if isinstance(limit, datetime.timedelta) else limit
    return not isinstance(seconds, (int, float)) or not 0 < seconds < LONG_WAIT_SECONDS


class Collectives(Check):
    name = "collectives"

    def __init__(self, guard: Guard, parameters: Parameters, modules: Modules) -> None:
        super().__init__(guard, parameters, modules)
        self.ledger = Ledger(guard)
        self.library = torch.library.Library("c10d", "IMPL")  # its kernels go when it does
        self.from_anyone: dict[int, tuple[Any, dict[str, Any]]] = {}  # by the id of the work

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
        self.guard.observe(
            dist.Work,
            "wait",
            before=self.before_wait,
            after=self.after_wait,
            failed=self.after_failure,
        )

    def begin_rank(self) -> None:
        self.ledger.is_closed = True
        self.ledger = Ledger(self.guard)

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        self.ledger.tell_ends()

    def before_exit(self) -> None:
        self.ledger.tell_ends()

    # Operations

    def observe(self, operator: str, names: list[str]) -> None:
        def before(call: Call) -> int:
            ticket = self.post(operator, dict(zip(names, call.positional)))  # without defaults
            return self.ledger.begin_wait(ticket) if operator == "monitored_barrier_" else ticket

        def after(call: Call, ticket: int, result: Any) -> None:
            if operator == "monitored_barrier_":
                self.ledger.end_wait()
            self.follow(operator, dict(zip(names, call.positional)), ticket, result)

        hooks: dict[str, Any] = {"before": before, "after": after, "failed": self.after_failure}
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
        if call.get("tag"):  # messages keep their order only within a tag
            name += f" tag {call['tag']}"
        return Group(f"{name} {list(members)}", name, members)

    def post(self, operator: str, call: dict[str, Any]) -> int:
        """Its ticket, or 0 if it is not in the ledger."""
        group = None if self.channel.is_silent else self.group_of(call)
        if not group or (operator == "recv_any_source_" and "src" not in call):
            return 0
        self.parameters.note_operation(OPERATORS[operator], call, group.members)
        return self.ledger.post(group, **signature_of(operator, call, group))

    def follow(self, operator: str, call: dict[str, Any], ticket: int, result: Any) -> None:
        boxed = result[-1] if isinstance(result, tuple) else result
        work = None if boxed is None else internals.unbox_work(boxed)
        if operator == "recv_any_source_":  # it joins the ledger once its source is known
            self.from_anyone[id(work)] = work, call
        elif ticket and work is None:
            self.ledger.ended.append(ticket)
        elif ticket:
            self.ledger.follow(ticket, work, operator not in ("send", "recv_"))

    # Waits

    def before_wait(self, call: Call) -> int:
        flight = self.ledger.flights.get(id(call.argument(0, "self")))
        counts = flight and is_endless(call.argument(1, "timeout"))
        return self.ledger.begin_wait(flight.ticket if flight and counts else -1)

    def after_wait(self, call: Call, *_outcome: Any) -> None:
        self.ledger.end_wait()
        work = call.argument(0, "self")
        if id(work) in self.from_anyone:
            receive = {**self.from_anyone.pop(id(work))[1], "src": internals.source_of(work)}
            if ticket := self.post("recv_any_source_", receive):
                self.ledger.ended.append(ticket)
        elif (flight := self.ledger.flights.get(id(work))) and not flight.is_collective:
            self.ledger.end(id(work))

    def after_failure(self, ticket: int, _error: BaseException) -> None:
        self.ledger.end_wait()
        if ticket > 0:
            self.ledger.tell("wait_failed", ticket=ticket)

    # Making stores and groups, which returns once all the members have made the same call

    def begin_setup(self, op: str, group: Group) -> int:
        if self.channel.is_silent:
            return 0
        return self.ledger.begin_wait(self.ledger.post(group, op, like="barrier", is_setup=True))

    def after_setup(self, _call: Call, ticket: int, _result: Any) -> None:
        if ticket:
            self.ledger.end_wait()
            self.ledger.ended.append(ticket)

    def before_rendezvous(self, call: Call) -> int:
        size = self.channel.identity.size
        if internals.rendezvous_of(call).size != size:
            return 0
        return self.begin_setup("rendezvous", Group("store", "world", tuple(range(size))))

    def before_new_group(self, call: Call) -> int:
        rank, size, members, name, _ = internals.new_group_of(call)
        if rank is None or not 0 <= rank < size:
            return 0
        op = "new_group"
        if not members:
            self.ledger.begin_world()
            op, name, members = "init_process_group", "world", range(size)
        return self.begin_setup(op, Group(f"new {name} {list(members)}", name, tuple(members)))

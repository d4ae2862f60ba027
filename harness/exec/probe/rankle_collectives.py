"""Puts PyTorch's communication into the ledger.

Every operation of a process group, DDP's and FSDP's too, passes the dispatcher as a c10d operator.
A kernel under the BackendSelect key sees it there, and hands it on.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import inspect
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from rankle_ledger import Group, Ledger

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
    "scatter_": ("scatter", "broadcast", "output_tensors"),
    "alltoall_": ("all_to_all", "all_gather", "input_tensors"),
    "alltoall_base_": ("all_to_all", "all_gather", "input"),
    "send": ("send", "send", "tensors"),
    "recv_": ("receive", "receive", "tensors"),
    "recv_any_source_": ("receive", "receive", "tensors"),
    "barrier": ("barrier", "barrier", ""),
    "monitored_barrier_": ("monitored_barrier", "barrier", ""),
}
REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")
MOST_AXES = 6
LONG_WAIT = datetime.timedelta(minutes=1)
SELECT = torch._C.DispatchKey.BackendSelect


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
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
        signature["reduction"] = REDUCTIONS[call["reduce_op"].op()]
    for key in "root_rank", "dst", "src":
        if key in call:
            signature["peer"] = group.members[call[key]]
    return signature


class Collectives:
    def __init__(self, ledger: Ledger, on_sum: Callable[[list[torch.Tensor], Group], None]) -> None:
        self.ledger = ledger
        self.on_sum = on_sum
        self.world_size = int(os.environ["WORLD_SIZE"])
        self.library = torch.library.Library("c10d", "IMPL")  # its kernels go when it does
        self.from_anyone: dict[int, tuple[Any, dict[str, Any]]] = {}  # by the id of the work

    def install(self) -> None:
        for operator in OPERATORS:
            if hasattr(torch.ops.c10d, operator):
                self.intercept(operator)
        self.intercept_waits()
        self.intercept_new_groups()
        self.intercept_rendezvous()

    def group_of(self, call: dict[str, Any]) -> Group | None:
        group = dist.ProcessGroup.unbox(call["process_group"])
        ranks = dist.distributed_c10d._world.pg_group_ranks.get(group)
        if ranks is None:  # made by hand, so nothing says who is in it
            return None
        name = "world" if group is dist.group.WORLD else group.group_name
        if call.get("tag"):  # messages keep their order only within a tag
            name += f" tag {call['tag']}"
        return Group(f"{name} {list(ranks)}", name, tuple(ranks))

    def post(self, operator: str, call: dict[str, Any]) -> int:
        group = self.group_of(call)
        if not group or (operator == "recv_any_source_" and "src" not in call):
            return 0
        if OPERATORS[operator][0] == "all_reduce":
            self.on_sum(call["tensors"], group)
        return self.ledger.post(group, **signature_of(operator, call, group))

    def follow(self, operator: str, call: dict[str, Any], ticket: int, result: Any) -> None:
        boxed = result[-1] if isinstance(result, tuple) else result
        work = None if boxed is None else dist.Work.unbox(boxed)
        if operator == "recv_any_source_":  # it joins the ledger once its source is known
            self.from_anyone[id(work)] = work, call
        elif ticket and work is None:
            self.ledger.ended.append(ticket)
        elif ticket:
            self.ledger.follow(ticket, work, operator not in ("send", "recv_"))

    def intercept(self, operator: str) -> None:
        overload = getattr(torch.ops.c10d, operator).default
        names = [argument.name for argument in overload._schema.arguments]
        post = self.ledger.channel.guard(self.post, "collectives")
        follow = self.ledger.channel.guard(self.follow, "collectives")

        def kernel(keys: Any, *arguments: Any) -> Any:
            call = dict(zip(names, arguments, strict=False))  # defaults are left off
            ticket = post(operator, call) or 0
            blocks = operator == "monitored_barrier_"
            with self.ledger.waiting_for(ticket) if blocks else contextlib.nullcontext():
                result = overload.redispatch(keys.remove(SELECT), *arguments)
            follow(operator, call, ticket, result)
            return result

        uncompiled = torch._disable_dynamo(kernel)
        self.library.impl(operator, uncompiled, "BackendSelect", with_keyset=True)

    def end_wait(self, work: Any) -> None:
        if id(work) in self.from_anyone:
            call = {**self.from_anyone.pop(id(work))[1], "src": work._source_rank()}
            if ticket := self.post("recv_any_source_", call):
                self.ledger.ended.append(ticket)
        elif (flight := self.ledger.flights.get(id(work))) and not flight.is_collective:
            self.ledger.end(id(work))

    def intercept_waits(self) -> None:
        wait = dist.Work.wait
        end_wait = self.ledger.channel.guard(self.end_wait, "collectives")

        def wait_and_tell(work: Any, *limit: Any, **named_limit: Any) -> Any:
            flight = self.ledger.flights.get(id(work))
            # A wait with a short limit of its own will end, so it is no part of a deadlock.
            limits = [*limit, *named_limit.values()]
            is_endless = not any(time and time < LONG_WAIT for time in limits)
            with self.ledger.waiting_for(flight.ticket if flight and is_endless else -1):
                result = wait(work, *limit, **named_limit)
            end_wait(work)
            return result

        dist.Work.wait = wait_and_tell

    def intercept_new_groups(self) -> None:
        make = dist.distributed_c10d._new_process_group_helper

        @functools.wraps(make)
        def make_and_tell(*arguments: Any, **named: Any) -> Any:
            call = inspect.signature(make).bind(*arguments, **named).arguments
            members, name = call["global_ranks_in_group"], call["group_name"]
            if not members:
                self.begin_world(call["group_rank"], call["group_size"])
                members, name = list(range(call["group_size"])), "world"
            if call["group_rank"] is None or self.ledger.channel.is_silent:
                return make(*arguments, **named)
            op = "init_process_group" if name == "world" else "new_group"
            with self.ledger.meeting(f"new {name} {members}", name, members, op):
                return make(*arguments, **named)

        dist.distributed_c10d._new_process_group_helper = make_and_tell

    def begin_world(self, rank: int, size: int) -> None:
        channel = self.ledger.channel
        if (rank, size) == (int(os.environ["RANK"]), self.world_size):
            self.ledger.begin_world()
        else:
            reason = "the program does not take its rank and world size from the environment"
            channel.rule_out(reason, "collectives", "replicas", "reference")
            channel.fall_silent()

    def intercept_rendezvous(self) -> None:
        """The store would listen on every interface, unless it is handed a bound socket."""
        module: Any = sys.modules["torch.distributed.rendezvous"]
        make = module.TCPStore

        def make_on_loopback(*arguments: Any, **named: Any) -> Any:
            if named.get("is_master") and named.get("master_listen_fd") is None:
                # If the port is taken, the store shares the earlier one's server, or says so.
                with contextlib.suppress(OSError):
                    listener = socket.create_server(("127.0.0.1", named["port"]))
                    named["master_listen_fd"] = listener.detach()
            if named.get("world_size") != self.world_size or self.ledger.channel.is_silent:
                return make(*arguments, **named)
            with self.ledger.meeting("store", "world", range(self.world_size), "rendezvous"):
                return make(*arguments, **named)

        module.TCPStore = make_on_loopback

"""Process groups, their making, and the store at which ranks meet."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch.distributed as dist

from ..guard import Call, Guard
from .versions import is_at_least

if TYPE_CHECKING:
    from ..guard import Function


# In the order of c10d's enumeration.
REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")


def unbox_group(boxed: Any) -> Any:
    return dist.ProcessGroup.unbox(boxed)


def unbox_work(boxed: Any) -> Any:
    return dist.Work.unbox(boxed)


def members_of(group: Any) -> tuple[int, ...] | None:
    """Global ranks. None for a group that was made by hand."""
    ranks = dist.distributed_c10d._world.pg_group_ranks.get(group)
    return None if ranks is None else tuple(ranks)


def source_of(work: Any) -> int:
    """Of a finished receive, as a rank of its group."""
    return int(work._source_rank())


def reduction_of(boxed: Any) -> str:
    """Empty if it cannot be told."""
    if hasattr(boxed, "op"):
        return REDUCTIONS[boxed.op()]
    # Before 2.10 the boxed form hides it. A call from Python has it among the caller's options.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals is vars(dist.distributed_c10d):
            reduction = getattr(frame.f_locals.get("opts"), "reduceOp", None)
            return "" if reduction is None else REDUCTIONS[int(reduction.op)]
    return ""


def has_one_communicator(group: Any, has_device_id: bool) -> bool:
    """Whether NCCL makes the group's communicator at once, and uses it for lone messages too."""
    if is_at_least(2, 15):
        return "nccl-lazy" not in dist.get_backend_config(group)
    return is_at_least(2, 8) and has_device_id


def is_given_a_device_id() -> bool:
    """Of the group that is being made. Its caller knows, while virtual GPUs drop the argument."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = (frame for frame in frames if frame.f_globals is vars(dist.distributed_c10d))
    return any(frame.f_locals.get("device_id") is not None for frame in own)


def observe_message_batches(guard: Guard, **hooks: Function) -> None:
    """At the start of batch_isend_irecv, which on gloo only posts its messages one by one."""
    guard.observe(dist.distributed_c10d, "_check_p2p_op_list", **hooks)


def is_in_batch() -> bool:
    """Whether this thread is within batch_isend_irecv."""
    frame: FrameType | None = sys._getframe()
    while frame and not (
        frame.f_code.co_name == "batch_isend_irecv"
        and frame.f_globals is vars(dist.distributed_c10d)
    ):
        frame = frame.f_back
    return frame is not None


def observe_batch_openings(guard: Guard, **hooks: Function) -> None:
    guard.observe(dist.ProcessGroup, "_start_coalescing", **hooks)


def observe_batch_closings(guard: Guard, **hooks: Function) -> None:
    """The call returns the Work of the whole batch."""
    guard.observe(dist.ProcessGroup, "_end_coalescing", **hooks)


class NewGroup(NamedTuple):
    rank: int | None  # within the group; None on a rank that is no member
    size: int
    members: Sequence[int]  # empty for the default group
    name: str
    store: Any


def observe_new_groups(guard: Guard, **hooks: Function) -> None:
    """Around the making of each process group. `new_group_of` reads the call."""
    guard.observe(dist.distributed_c10d, "_new_process_group_helper", **hooks)


def new_group_of(call: Call) -> NewGroup:
    return NewGroup(
        rank=call.argument(1, "group_rank"),
        size=call.argument(0, "group_size"),
        members=call.argument(2, "global_ranks_in_group"),
        name=call.argument(5, "group_name"),
        store=call.argument(4, "store"),
    )


def number_of_new_group(call: Call) -> int | None:
    """Its place among the calls that every rank must make alike. None for any other call.

    A group with local synchronization is named by a hash. One with a tag is PyTorch's own doing.
    """
    name = str(new_group_of(call).name)
    return int(name) if name.isdigit() and len(name) < 16 and not call.named.get("pg_tag") else None


class Rendezvous(NamedTuple):
    port: int
    rank: int
    size: int


def rendezvous_module() -> Any:
    return sys.modules["torch.distributed.rendezvous"]  # a function has its name in the package


def observe_rendezvous(guard: Guard, **hooks: Function) -> None:
    """Around the making of the store at which ranks meet. `rendezvous_of` reads the call."""
    guard.observe(rendezvous_module(), "_create_c10d_store", **hooks)


def rendezvous_of(call: Call) -> Rendezvous:
    return Rendezvous(
        call.argument(1, "port"), call.argument(2, "rank"), call.argument(3, "world_size")
    )


def choose_store_listeners(guard: Guard, listener_for: Callable[[int], int | None]) -> None:
    """Has a rendezvous serve on the bound socket that `listener_for` gives for its port."""

    def hand_over(call: Call) -> None:
        if call.argument(3, "is_master") and call.named.get("master_listen_fd") is None:
            listener = listener_for(call.argument(1, "port"))
            if listener is not None:
                call.named["master_listen_fd"] = listener
                if not is_at_least(2, 8):  # whose libuv server refuses such a socket
                    call.named["use_libuv"] = False

    module = rendezvous_module()
    module.TCPStore = guard.observed(functools.partial(module.TCPStore), before=hand_over)

"""What Rankle needs to know of each call, in order to replay it under NCCL's ordering."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import torch.distributed as dist

from .. import internals
from ..channel import Settings
from ..guard import Call
from .ledger import Group, Posted
from .regions import tensors_among
from .threads import Threads


def stands_for_nccl(settings: Settings, process_group: Any, call: dict[str, Any]) -> bool:
    """Whether gloo makes this call in NCCL's place. All sides of a call must answer alike."""
    backends = dist.get_backend_config(process_group) if settings.virtual_gpus else ""
    if "cuda:nccl" not in backends or "cpu:" not in backends:
        return "cuda:nccl" in backends
    from ..virtual.claims import place_of

    places = map(place_of, tensors_among([*call.values()]))
    return any(place and place.index >= 0 for place in places)


class Ordering:
    """Only the main thread's calls have an order that is the same in every run."""

    def __init__(self, settings: Settings, threads: Threads) -> None:
        self.settings = settings
        self.threads = threads
        self.waited: list[int] = []  # tickets that have not been told yet
        self.batch = 0  # the number of the latest
        self.is_coalescing = False
        self.with_device_id: weakref.WeakSet[Any] = weakref.WeakSet()  # process groups

    def after_new_group(self, call: Call, _state: None, result: Any) -> None:
        """A subgroup inherits the default group's device_id."""
        inherits = internals.new_group_of(call).members and dist.group.WORLD in self.with_device_id
        if isinstance(result[0], dist.ProcessGroup) and (
            inherits or internals.is_given_a_device_id()
        ):
            self.with_device_id.add(result[0])

    def is_main(self, is_on_device: bool = True) -> bool:
        """On a device, autograd's thread works for the main one."""
        thread = self.threads.current()
        return thread is threading.main_thread() or (thread is None and is_on_device)

    def begin_batch(self, *_call: Any) -> None:
        self.batch += self.is_main() and not self.is_coalescing

    def set_coalescing(self, is_coalescing: bool) -> None:
        if self.is_main():
            self.begin_batch()
            self.is_coalescing = is_coalescing

    def after_wait(self, posted: Posted) -> None:
        if posted.is_replayed and self.is_main(is_on_device=False):
            self.waited.append(posted.ticket)

    def backend_of(self, process_group: Any, group: Group, call: dict[str, Any]) -> str:
        """Empty for a call that a job with NCCL makes on gloo, where it is meant to stay."""
        if group.device is not None:
            return "nccl" if "nccl" in dist.get_backend_config(process_group) else ""
        if stands_for_nccl(self.settings, process_group, call):
            return "virtual"
        return "" if self.settings.virtual_gpus or "nccl" in dist.get_backend() else "gloo"

    def facts_of(self, operator: str, call: dict[str, Any], group: Group) -> dict[str, Any] | None:
        """The field `order` of its post. None if the call is not replayed."""
        if len(group.members) == 1 or operator == "monitored_barrier_":
            return None
        process_group = internals.unbox_group(call["process_group"])
        backend = self.backend_of(process_group, group, call)
        if not backend:
            return None
        facts: dict[str, Any] = {"backend": backend}
        if group.untagged_key:
            facts.update(tag=call["tag"], untagged_group=group.untagged_key)
        if operator == "recv_any_source_" or not self.is_main(group.device is not None):
            return {**facts, "is_unordered": True}
        if self.waited:
            facts["waited"], self.waited = self.waited, []
        if self.is_coalescing or (operator in ("send", "recv_") and internals.is_in_batch()):
            facts["batch"] = self.batch
        if operator == "send":
            facts["bytes"] = sum(t.numel() * t.element_size() for t in call["tensors"])
        if backend != "gloo" and internals.has_one_communicator(
            process_group, process_group in self.with_device_id
        ):
            facts["is_eager"] = True
        return facts

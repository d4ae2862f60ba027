"""Makes gloo's Work behave as NCCL's, where a correct program may count on the difference."""

from __future__ import annotations

import collections
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.weak import WeakIdKeyDictionary

from .errors import BeyondVirtualGpus, raise_if_a_limit

MOST_PENDING = 256  # of one group
LONGEST_POLLING_SECONDS = 20


class Works:
    def __init__(self) -> None:
        # Not yet waited for, oldest first. Gloo drops a message whose Work dies.
        self.pending: dict[tuple[int, bool], collections.deque[Any]] = {}
        self.queue_of = WeakIdKeyDictionary()  # by work: its key there, or None once it has ended
        self.first_polls = WeakIdKeyDictionary()
        self.finishes = WeakIdKeyDictionary()  # by work: what is left to do once gloo has ended

    def add(self, group: Any, work: Any, is_message: bool, finish: Any) -> None:
        if finish:
            self.finishes[work] = finish
        key = self.queue_of[work] = id(group), is_message
        self.pending.setdefault(key, collections.deque(maxlen=MOST_PENDING)).append(work)

    def forget(self, work: Any) -> list[Any]:
        """Returns the collectives that a communicator would have run before it."""
        key = self.queue_of.get(work)
        queue = self.pending.get(key, collections.deque())
        index = next((i for i, other in enumerate([*queue]) if other is work), None)
        if index is None:
            return []
        queue.remove(work)
        return [] if key[1] else [*queue][:index]

    def wait_for_all(self) -> None:
        for queue in [*self.pending.values()]:
            for work in [*queue]:
                work.wait()

    def install(self) -> None:
        wait, is_completed, get_future = (
            dist.Work.wait,
            dist.Work.is_completed,
            dist.Work.get_future,
        )

        def pass_on_wait(work: Any, *positional: Any, **named: Any) -> Any:
            if work not in self.queue_of:
                return wait(work, *positional, **named)
            if self.queue_of[work] is None:  # gloo would wait for a second message
                return True
            for earlier in self.forget(work):
                earlier.wait()
            try:
                result = wait(work, *positional, **named)
            except RuntimeError as error:
                raise_if_a_limit(error, "the collective")
                raise
            self.queue_of[work] = None
            if finish := self.finishes.pop(work, None):
                finish()
            return result

        def pass_on_poll(work: Any) -> Any:
            if work not in self.queue_of:
                return is_completed(work)
            if self.queue_of[work] is None or is_completed(work):
                return work not in self.finishes or work.wait()
            since = self.first_polls.setdefault(work, time.monotonic())
            if self.queue_of[work][1] and time.monotonic() - since > LONGEST_POLLING_SECONDS:
                raise BeyondVirtualGpus("gloo never shows that a message has ended until wait()")
            return False

        def pass_on_future(work: Any) -> Any:
            if (key := self.queue_of.get(work)) and key[1]:
                raise BeyondVirtualGpus("gloo has no future for a message")
            self.forget(work)
            if finish := self.finishes.pop(work, None):
                return get_future(work).then(lambda done: (finish(), done.value())[1])
            return get_future(work)

        def pass_on_batch(*positional: Any, **named: Any) -> Any:
            """NCCL has one Work for a batch, so to wait for any is to wait for all."""
            with torch._C.DisableTorchFunction():  # or an old PyTorch asks gloo to coalesce
                works = batch(*positional, **named)
            left = [work for work in works if work in self.queue_of]

            def wait_for_the_rest() -> None:
                others, left[:] = left[:], []
                for other in others:
                    other.wait()

            for work in left:
                self.finishes[work] = wait_for_the_rest
            return works

        batch = dist.batch_isend_irecv
        dist.batch_isend_irecv = dist.distributed_c10d.batch_isend_irecv = pass_on_batch
        dist.Work.wait, dist.Work.is_completed = pass_on_wait, pass_on_poll
        dist.Work.get_future = pass_on_future

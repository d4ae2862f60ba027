"""The passes that a rank makes over its DataLoaders, and whether it trains or evaluates on each."""

from __future__ import annotations

import collections
import itertools
import os
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.utils import data

from .. import internals
from ..guard import Call, Guard
from ..locations import calls_so_far, users_line
from ..tensors import as_hex, numbers_of
from ..values import Rows, rows_of, tensors_of

MOST_BATCHES = 256  # of one source, whose rows are told
MOST_ROWS = 4096
MOST_LOADERS = 64
FIRST_INDICES = 16  # of a pass, which stand for its order
MOST_REDUCTIONS = 1024  # that are read for one evaluation
MOST_SUMMED = 16  # elements of a tensor of metrics, and lines that sum one
RANDOM_SAMPLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


def samplers_of(loader: Any) -> list[Any]:
    """With those that they wrap."""
    samplers = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
    for sampler in itertools.islice(samplers, 8):
        attributes = getattr(sampler, "__dict__", {})
        samplers += [attributes[n] for n in ("sampler", "batch_sampler") if n in attributes]
    return samplers


def shuffles(sampler: Any) -> bool:
    """A sampler of the program's own does if it says so, or if it has a seed and an epoch."""
    attributes = getattr(sampler, "__dict__", {})
    has_epochs = "seed" in attributes and hasattr(type(sampler), "set_epoch")
    return isinstance(sampler, RANDOM_SAMPLERS) or attributes.get("shuffle", has_epochs) is True


def length_of(dataset: Any) -> int:
    """0 for a stream, whose `__len__` may read all of it."""
    try:
        return 0 if isinstance(dataset, data.IterableDataset) else len(dataset)
    except (TypeError, NotImplementedError):
        return 0


class Pass:
    """One iteration over a loader. It keeps neither the loader nor its batches."""

    def __init__(self, loader: Any) -> None:
        samplers = samplers_of(loader)
        split = next((s for s in samplers if isinstance(s, data.DistributedSampler)), None)
        self.at = users_line(calls_so_far())
        self.length = length_of(loader.dataset)
        self.is_stream = isinstance(loader.dataset, data.IterableDataset)
        self.key = f"{os.getpid()} {self.length} {self.at}"  # the same for a rebuilt loader
        self.workers = loader.num_workers
        self.shuffles = not self.is_stream and any(map(shuffles, samplers))
        self.drops_last = any(getattr(s, "drop_last", False) is True for s in samplers)
        self.is_distributed = split is not None
        self.shard = int(getattr(split, "rank", -1))
        self.share = int(getattr(split, "num_samples", -1))
        self.indices: list[int] = []  # the first
        self.draws = self.drawn = self.largest_draw = 0  # batches, samples, samples
        self.batches = 0  # that were delivered
        self.has_ended = False
        self.trained = self.evaluated = 0  # calls of a model
        self.rows: list[Rows] | None = None  # not yet told; None once they are not wanted
        self.row_count = self.told_batches = 0
        self.model = 0  # the number of the first that trained on it
        self.told_order: str | None = None  # "begun", and then "ended"
        self.reductions = 0
        self.sums: dict[tuple[str, int], list[float]] = {}  # by line and size of the group


class Loaders:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.channel = guard.channel
        self.passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        self.forget()

    def forget(self) -> None:
        self.current: list[Pass] = []  # that the model's latest call has its rows from
        self.delivering: list[Pass] = []  # since that call
        self.tries: collections.Counter[str] = collections.Counter()  # passes that kept rows
        self.evaluation: Pass | None = None
        self.evaluations: collections.Counter[str] = collections.Counter()

    def install(self) -> None:
        hooks: dict[str, Any] = {
            "after": self.after_batch,
            "failed": self.after_failure,
            "before": self.pass_of,
        }
        internals.observe_loaders(self.guard, self.begin, self.after_draw, **hooks)
        if dist.is_available():
            before = internals.concealed(self.before_sum)
            self.guard.observe(dist.ProcessGroup, "allreduce", before=before)

    def pass_of(self, call: Call) -> Pass | None:
        return None if self.channel.is_silent else self.passes.get(call.argument(0, "self"))

    def begin(self, call: Call, *_outcome: Any) -> None:
        earlier = self.pass_of(call)
        if self.channel.is_silent or (earlier and not earlier.draws):
            return
        new = self.passes[call.argument(0, "self")] = Pass(call.argument(1, "loader"))
        if self.tries[new.key] < 3 and len(self.tries) < MOST_LOADERS:
            self.tries[new.key] += 1
            new.rows = []

    def after_draw(self, call: Call, _state: None, drawn: Any) -> None:
        own = self.pass_of(call)
        if own:
            indices = drawn if isinstance(drawn, (list, tuple, range)) else [drawn]
            own.draws += 1
            own.drawn += len(indices)
            own.largest_draw = max(own.largest_draw, len(indices))
            first = indices[: FIRST_INDICES - len(own.indices)]
            own.indices += [index for index in first if type(index) is int and abs(index) < 2**62]

    def after_batch(self, _call: Call, own: Pass | None, batch: Any) -> None:
        if not own:
            return
        own.batches += 1
        if own in self.delivering:
            self.delivering.remove(own)
        self.delivering = [*self.delivering[-3:], own]
        is_wanted = own.batches <= MOST_BATCHES and own.row_count < MOST_ROWS
        if own.rows is not None and is_wanted and (own.trained or own.evaluated < 4):
            rows = None if internals.is_recording() else rows_of(tensors_of(batch))
            if rows:
                own.rows.append(rows)
                own.row_count += len(rows.digests)
        if own.drawn == own.share and own.batches == own.draws:  # a loop may ask for no more
            self.end(own)

    def after_failure(self, own: Pass | None, error: BaseException) -> None:
        if own and isinstance(error, StopIteration):
            self.end(own)

    def end(self, own: Pass) -> None:
        own.has_ended = True
        self.tell_order(own, 0)
        self.tell_sums(own)

    # Training

    def sources(self) -> list[Pass]:
        """Of the rows with which a model is being called. The last has delivered last."""
        if self.delivering:
            self.current, self.delivering = self.delivering, []
        else:  # training without a loader may follow an evaluation with one
            self.current = [own for own in self.current if own.trained or self.is_under_way(own)]
        return self.current

    def is_under_way(self, own: Pass) -> bool:
        return not own.has_ended and own in self.passes.values()

    def note_training(self, passes: list[Pass], model: int) -> None:
        self.evaluation = None
        for own in passes:
            own.trained += 1
            self.tell_order(own, model)
        if passes:
            self.tell_rows(passes[-1])

    def tell_rows(self, own: Pass) -> None:
        """Only of a loader's first pass that is trained on."""
        if own.rows:
            self.tries[own.key] = 3
            about = {"source": own.key, "at": own.at, "is_loader": True, "shard": own.shard}
            about["workers"] = own.workers if own.is_stream else 0
            for rows in own.rows:
                self.channel.send("rows", batch=own.told_batches, **about, **rows.as_fields())
                own.told_batches += 1
            own.rows.clear()

    def tell_order(self, own: Pass, model: int) -> None:
        """A pass that only one call has trained on may have been a peek."""
        own.model = own.model or model
        is_known = len(own.indices) == FIRST_INDICES or own.has_ended
        if own.shuffles and is_known and min(own.trained, own.batches) > 1:
            key = f"{own.model} {own.key}"
            if own.told_order is None:
                about = {"length": own.length, "is_distributed": own.is_distributed}
                self.channel.send("order", loader=key, at=own.at, indices=own.indices, **about)
                own.told_order = "begun"
            if own.has_ended and own.told_order == "begun":
                self.channel.send("order", loader=key, has_ended=True)
                own.told_order = "ended"

    # Evaluation

    def note_call(self, passes: list[Pass]) -> None:
        """Until backward reaches it, a call counts as evaluation."""
        for own in passes:
            own.evaluated += 1
        if passes and passes[-1].evaluated == 1:
            own = passes[-1]
            is_wanted = self.evaluations[own.key] < 2 and len(self.evaluations) < MOST_LOADERS
            self.evaluation = own if is_wanted and own.length and not own.drops_last else None
            if is_wanted:
                self.evaluations[own.key] += 1

    def before_sum(self, call: Call) -> None:
        """Adds up, line by line, the small tensors that the rank all-reduces as it evaluates."""
        own = self.evaluation
        if not own or own.trained or self.channel.is_silent or internals.is_in_backward():
            return
        tensors = tensors_of(call.argument(1, "tensors"))
        numbers = numbers_of(tensors[0]) if tensors and not internals.is_recording() else None
        if numbers is None or numbers.numel() > MOST_SUMMED or own.reductions == MOST_REDUCTIONS:
            return
        own.reductions += 1
        key = users_line(calls_so_far()), call.argument(0, "self").size()
        values = numbers.reshape(-1).to("cpu", torch.float64).tolist()
        if key in own.sums or len(own.sums) < MOST_SUMMED:
            earlier = own.sums.get(key, [])
            own.sums[key] = [*map(sum, itertools.zip_longest(earlier, values, fillvalue=0.0))]
        self.tell_sums(own, {key: values})

    def tell_sums(
        self, own: Pass, latest: dict[tuple[str, int], list[float]] | None = None
    ) -> None:
        if not own.has_ended or own.trained:
            return
        for key in latest or own.sums:
            values = own.sums.get(key, []) + (latest[key] if latest else [])
            self.channel.send(
                "evaluation",
                at=own.at,
                length=own.length,
                drawn=own.drawn,
                batch_size=own.largest_draw,
                summed_at=key[0],
                ranks=key[1],
                sums=as_hex(values),
            )

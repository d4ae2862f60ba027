"""Data loaders: recorded on the ranks, and replayed on one rank with each step's samples together.

A loader is known by the order in which the program first uses it, and a pass over it likewise. The
replay keeps rank 0's epochs, so the program ends its windows of accumulation as it did there.
"""

from __future__ import annotations

import collections
import copy
import math
import weakref
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ..guard import Guard
from .passes import Passes
from .recording import Batch, Recording
from .trees import as_text, concatenated, tensors_of

MOST_UNUSED_BYTES = 256 << 20  # of batches that no step has trained on, or not yet


def uncollated(samples: Any) -> Any:
    return samples


class Loaders:
    def __init__(self, guard: Guard, training: Passes, stretch: float) -> None:
        self.guard = guard
        self.draws = training.draws
        self.on_batch = training.provenance.add_batch
        self.on_end = training.end_loading
        self.stretch = stretch
        self.recording: Recording | None = None
        self.numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.loaders = 0
        self.passes: dict[int, tuple[int, bool]] = {}  # as a Recording has them
        self.unused: collections.deque[tuple[Batch, int]] = collections.deque()
        self.unused_bytes = 0
        self.plain_iter, self.plain_len = DataLoader.__iter__, DataLoader.__len__

    def install(self, recording: Recording | None) -> None:
        self.recording = recording
        DataLoader.__iter__ = lambda loader: self.iterate(loader)
        DataLoader.__len__ = lambda loader: self.length_of(loader)

    def number_of(self, loader: Any) -> int:
        if loader not in self.numbers:
            self.numbers[loader] = self.loaders
            self.loaders += 1
        return self.numbers[loader]

    def length_of(self, loader: Any) -> int:
        number = self.number_of(loader)
        if self.recording and number in self.recording.lengths:
            return math.ceil(self.recording.lengths[number] * self.stretch)
        return int(self.plain_len(loader))

    def iterate(self, loader: Any) -> Iterator[Any]:
        if self.draws.is_exempt or self.guard.channel.is_silent:  # within a data set, or a worker
            return self.plain_iter(loader)  # type: ignore[no-any-return]
        number = len(self.passes)
        self.passes[number] = 0, False
        self.number_of(loader)
        if self.recording and number in self.recording.places:
            return self.until_its_end(self.replay(loader, self.recording, number))
        return self.until_its_end(self.record(loader, number))

    def until_its_end(self, batches: Iterator[Any]) -> Iterator[Any]:
        """The end also comes when the program drops the iterator."""
        try:
            yield from batches
        finally:
            self.guard.run(self.on_end)

    def record(self, loader: Any, number: int) -> Iterator[Any]:
        """Collates here, to see the samples. Workers stay where they decide what is drawn."""
        twin = copy.copy(loader)
        vars(twin).update(collate_fn=uncollated, pin_memory=False, persistent_workers=False)
        if not isinstance(loader.dataset, IterableDataset) and not loader.worker_init_fn:
            vars(twin).update(num_workers=0, timeout=0)
        place = {"loader": self.number_of(loader), "pass": number, "length": self.length(loader)}
        with self.draws.loading():
            fetched = self.plain_iter(twin)
        full = 0
        while True:
            index = self.passes[number][0]
            with self.draws.loading():
                try:
                    samples = next(fetched)
                except StopIteration:
                    self.passes[number] = index, True
                    return
                data, batch = self.collate(loader, samples)
            self.passes[number] = index + 1, False
            full = full or batch.rows
            batch.is_short, batch.place = batch.rows < full, {**place, "index": index}
            self.guard.run(self.on_batch, data, batch)
            yield data

    def length(self, loader: Any) -> int | None:
        try:
            return int(self.plain_len(loader))
        except (TypeError, NotImplementedError):
            return None

    def collate(self, loader: Any, samples: Any) -> tuple[Any, Batch]:
        """A `collate_fn` that draws would draw otherwise for more samples, so its result counts."""
        has_samples = loader.batch_sampler is not None and isinstance(samples, list)
        is_kept = self.recording is None
        text = self.pickled(samples) if has_samples and is_kept else ""  # before they are changed
        state = self.draws.state()
        data = loader.collate_fn(samples)
        is_collated = not text or state != self.draws.state()
        if is_kept and is_collated:
            text = self.pickled(data)
        first = next((tensor for tensor in tensors_of(data) if tensor.dim()), ())
        batch = Batch(id(loader.dataset), len(samples if has_samples else first), text, is_collated)
        self.unused.append((batch, len(text)))
        self.unused_bytes += len(text)
        while self.unused_bytes > MOST_UNUSED_BYTES and len(self.unused) > 1:
            oldest, size = self.unused.popleft()
            self.unused_bytes -= size
            oldest.text = ""
        return data, batch

    def pickled(self, tree: Any) -> str:
        try:
            return as_text(tree)
        except Exception:  # that matters only if a step trains on it
            return ""

    def replay(self, loader: Any, recording: Recording, number: int) -> Iterator[Any]:
        places = recording.places[number]
        count, has_ended = recording.passes[number]
        key = places[min(places)]
        for index in range(math.ceil((count + (not has_ended)) * self.stretch)):
            theirs = int(index / self.stretch + 1e-9)
            key = places.get(theirs, key)  # a batch that no recorded step used may be any
            with self.draws.loading():
                parts = recording.chosen(key)
                if recording.is_collated(key):
                    data, rows = concatenated(parts), 0
                else:
                    samples = [sample for part in parts for sample in part]
                    data, rows = loader.collate_fn(samples), len(samples)
            batch = Batch(key[1], rows, step=key[0] if theirs in places else -1)
            batch.place = {"is_natural": rows == getattr(loader.batch_sampler, "batch_size", None)}
            self.guard.run(self.on_batch, data, batch)
            yield data

"""The devices: which are visible, which is current, and how much of their memory is in use."""

from __future__ import annotations

import itertools
import os
import threading
from dataclasses import dataclass, field
from typing import Any

import torch

from .errors import pass_on, raise_as_a_gpu_would
from .generators import CudaGenerator

BLOCK_BYTES = 512  # to which CUDA's caching allocator rounds


@dataclass(eq=False)
class Place:
    """Where a tensor claims to be. A guess is reported like any other, but causes no error."""

    index: int  # -1 for the host
    is_certain: bool = True
    device: torch.device = field(init=False)  # its identity tells a guess when it comes back

    def __post_init__(self) -> None:
        self.device = torch.device("cpu") if self.index < 0 else torch.device("cuda", self.index)

    @property
    def is_surely_a_gpu(self) -> bool:
        return self.index >= 0 and self.is_certain


HOST = Place(-1)
PERHAPS_HOST = Place(-1, is_certain=False)


def size_text(size: int) -> str:
    unit, shift = ("GiB", 30) if size >> 30 else ("MiB", 20) if size >> 20 else ("KiB", 10)
    return f"{size / (1 << shift):.2f} {unit}"


class Memory:
    def __init__(self, index: int, capacity: int) -> None:
        self.index = index
        self.capacity = self.limit = capacity
        self.used = self.peak = 0

    def check_room(self, size: int) -> None:
        if size > 0 and self.used + size > self.limit:
            raise_as_a_gpu_would(
                torch.cuda.OutOfMemoryError(
                    f"CUDA out of memory. Tried to allocate {size_text(size)}. GPU {self.index} "
                    f"has a total capacity of {size_text(self.limit)} of which "
                    f"{size_text(max(self.limit - self.used, 0))} is free."
                )
            )


class Allocation:
    """Hangs on a storage, and gives its bytes back when that dies."""

    __slots__ = ("memory", "place", "size")

    def __init__(self, place: Place, memory: Memory, size: int) -> None:
        self.place, self.memory, self.size = place, memory, 0
        self.resize(size)

    def resize(self, size: int) -> None:
        memory, growth = self.memory, -(-size // BLOCK_BYTES) * BLOCK_BYTES - self.size
        memory.check_room(growth)
        self.size += growth
        memory.used += growth
        if memory.used > memory.peak:
            memory.peak = memory.used

    def __del__(self) -> None:
        self.memory.used -= self.size


class ThreadState(threading.local):
    current = 0
    is_in_backward = False
    guess = PERHAPS_HOST  # for a tensor that C++ has made; in a backward pass, the loss's device


class Devices:
    def __init__(self, count: int, capacity: int) -> None:
        self.installed = count
        self.thread = ThreadState()
        self.places = [*map(Place, range(count)), HOST]  # so that -1 is the host's index
        self.guesses = [*(Place(index, False) for index in range(count)), PERHAPS_HOST]
        self.by_identity = {id(place.device): place for place in self.places + self.guesses}
        self.memories = [Memory(index, capacity) for index in range(count)]
        self.generators = tuple(CudaGenerator(place.device) for place in self.places[:-1])
        for generator in self.generators:
            generator.manual_seed(torch.initial_seed())
        self.fixed_ordinals: list[int] | None = None

    def ordinals(self) -> list[int]:
        """Of the visible devices. A program may choose them until CUDA is initialized."""
        if self.fixed_ordinals is not None:
            return self.fixed_ordinals
        everything = [str(ordinal) for ordinal in range(self.installed)]
        named = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(everything)).split(",")
        valid = itertools.takewhile(everything.__contains__, map(str.strip, named))
        return [int(ordinal) for ordinal in dict.fromkeys(valid)]

    def ordinal_of(self, index: int) -> int:
        """It leaves CUDA uninitialized, which DeviceMesh takes as leave to choose a device."""
        if not 0 <= index < len(self.ordinals()):
            raise_as_a_gpu_would(RuntimeError(f"CUDA error: invalid device ordinal {index}"))
        return self.ordinals()[index]

    def initialize(self) -> None:
        if self.fixed_ordinals is None:
            if not self.ordinals():
                raise_as_a_gpu_would(RuntimeError("CUDA_VISIBLE_DEVICES leaves no GPU visible"))
            self.fixed_ordinals = self.ordinals()
            torch.cuda._initialized = True

    def gpu(self, index: int | None = None) -> Place:
        self.initialize()
        index = self.thread.current if index is None else index
        self.ordinal_of(index)
        return self.places[index]

    def place_named(self, device: Any) -> Place | None:
        """None for a device of another type, such as meta."""
        if place := self.by_identity.get(id(device)):
            return place
        if not isinstance(device, (str, torch.device)):
            return self.gpu(int(device))
        device = pass_on(torch.device, device) if isinstance(device, str) else device
        if device.type == "cuda":
            return self.gpu(device.index)
        return HOST if device.type == "cpu" else None

    def index_of(self, device: Any = None) -> int:
        """For the argument of a function of torch.cuda."""
        place = self.gpu() if device is None else self.place_named(device)
        if place is None or place.index < 0:
            raise_as_a_gpu_would(ValueError(f"Expected a cuda device, but got: {device}"))
        return place.index

    def exchange(self, index: int) -> int:
        """Makes it the current one, unless it is negative. Returns the one before."""
        if index < 0:
            return -1
        before, self.thread.current = self.thread.current, self.gpu(index).index
        return before

"""CUDA's random generators. Like Philox, each is a seed and an offset."""

from __future__ import annotations

import contextlib
import os
import struct
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import torch

CpuGenerator = torch._C.Generator
STATE = struct.Struct("QQ")
OFFSET_OF_A_DRAW = 4


class CudaGenerator(CpuGenerator):  # type: ignore[misc, valid-type]
    """It draws by seeding a CPU generator from its state, so the numbers are not a real GPU's."""

    def __new__(cls, _device: torch.device) -> Any:
        return super().__new__(cls)

    def __init__(self, device: torch.device) -> None:
        self.claimed = device
        self.key = int(CpuGenerator.initial_seed(self))
        self.offset = 0
        self.source: Any = None  # the CPU generator, during a draw
        self.unused_state: Any = None  # of that

    def __reduce__(self) -> Any:
        return CudaGenerator, (self.claimed,), self.get_state()

    @property
    def device(self) -> torch.device:
        return self.claimed

    def move_to(self, key: int, offset: int) -> CudaGenerator:
        self.key, self.offset = int(key) % 2**64, int(offset)
        if self.source is not None:  # DTensor sets each shard's offset within the call
            CpuGenerator.manual_seed(self.source, zlib.crc32(STATE.pack(self.key, self.offset)))
            self.unused_state = CpuGenerator.get_state(self.source)
        return self

    def manual_seed(self, seed: int) -> CudaGenerator:
        return self.move_to(seed, 0)

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(6), "little")).key

    def initial_seed(self) -> int:
        return self.key

    def get_offset(self) -> int:
        return self.offset

    def set_offset(self, offset: int) -> CudaGenerator:
        return self.move_to(self.key, offset)

    def get_state(self) -> torch.Tensor:
        return torch.tensor([*STATE.pack(self.key, self.offset)], dtype=torch.uint8, device="cpu")

    def set_state(self, state: torch.Tensor) -> CudaGenerator:
        return self.move_to(*STATE.unpack(bytes(state.tolist()[-STATE.size :])))

    __setstate__ = set_state

    def clone_state(self) -> CudaGenerator:
        return CudaGenerator(self.claimed).move_to(self.key, self.offset)

    @contextlib.contextmanager
    def drawing_from(self, source: Any) -> Iterator[None]:
        """The source is left as it was. A call that draws nothing leaves the offset too."""
        outer, state = self.source, CpuGenerator.get_state(source)
        self.source = source
        self.move_to(self.key, self.offset)
        try:
            yield
        finally:
            has_drawn = not CpuGenerator.get_state(source).equal(self.unused_state)
            CpuGenerator.set_state(source, state)
            self.source = outer
            self.move_to(self.key, self.offset + OFFSET_OF_A_DRAW * has_drawn)


class DrawLock:
    """All threads share the CPU's default generator, through which every device draws."""

    def __init__(self) -> None:
        self.renew()
        os.register_at_fork(after_in_child=self.renew)

    def renew(self) -> None:
        self.lock = threading.RLock()

"""Streams and events. Work is done as it is issued, so they order nothing."""

from __future__ import annotations

import time
from typing import Any

import torch


class Event:
    def __init__(self, *_positional: Any, **_named: Any) -> None:
        self.seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        return (end_event.seconds - self.seconds) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    cuda_stream = stream_id = priority = 0
    device_type = 1  # CUDA, in c10's enumeration

    def __init__(self, device: Any = None, *_positional: Any, **_named: Any) -> None:
        self.device_index = torch.cuda._get_device_index(device, optional=True, allow_cpu=True)
        self.device = torch.device("cuda", max(self.device_index, 0))
        self.contexts: list[Any] = []

    def __enter__(self) -> Stream:
        self.contexts.append(torch.cuda.stream(self))
        self.contexts[-1].__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.contexts.pop().__exit__(*exception)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def synchronize(self) -> None:
        pass

"""Notes when a program captures a CUDA graph, whose replays no check can see."""

from __future__ import annotations

import torch

from .guard import Call, Guard

REASON = "what a CUDA graph replays is not seen"


def observe_captures(guard: Guard) -> None:
    channel = guard.channel

    def begin(_call: Call) -> None:
        if channel.settings.extra:
            channel.note_gap(REASON, ["reference"])
        else:
            channel.note_gap(REASON, guard.checks, "part")
        channel.captures.begin()

    def end(*_outcome: object) -> None:
        channel.captures.end()

    guard.observe(torch.cuda.CUDAGraph, "capture_begin", before=begin, failed=end)
    guard.observe(torch.cuda.CUDAGraph, "capture_end", after=end, failed=end)

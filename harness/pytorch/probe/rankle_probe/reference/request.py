"""What Rankle asks of one of the reference's extra runs."""

from __future__ import annotations

from typing import NamedTuple


class Request(NamedTuple):
    purpose: str
    steps: int  # to take, before it pauses for good
    recording: str | None  # the file of what the ranks drew; None in the run that makes it
    # Which of a step's batches each microbatch gets: "all", the "smallest", or the "others". A
    # control run has one of the three, and keeps its first weights. Otherwise None.
    control: str | None
    stretch: float  # how many batches one rank takes for each of rank 0's
    noise_seed: int  # 0 for no rounding noise

"""The version of PyTorch."""

from __future__ import annotations

import torch


def is_at_least(major: int, minor: int) -> bool:
    return tuple(map(int, str(torch.__version__).split(".")[:2])) >= (major, minor)

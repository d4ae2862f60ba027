"""The evidence for the check `updates`."""

from __future__ import annotations

from .check import Check


class Updates(Check):
    name = "updates"

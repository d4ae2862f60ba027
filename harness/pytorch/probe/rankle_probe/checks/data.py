"""The evidence for the check `data`."""

from __future__ import annotations

from .check import Check


class Data(Check):
    name = "data"

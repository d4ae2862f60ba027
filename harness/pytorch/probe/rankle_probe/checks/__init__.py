"""The table of checks. Each gathers the evidence for the check of its name in Rankle."""

from __future__ import annotations

from .check import Check
from .collectives import Collectives
from .data import Data
from .replicas import Replicas
from .updates import Updates

CHECKS: tuple[type[Check], ...] = (Collectives, Replicas, Data, Updates)

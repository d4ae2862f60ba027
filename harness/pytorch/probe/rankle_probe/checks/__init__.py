"""The table of checks. Each gathers the evidence for the check of its name in Rankle."""

from __future__ import annotations

from .check import Check
from .collectives import Collectives
from .reference import Reference
from .replicas import Replicas

CHECKS: tuple[type[Check], ...] = (Collectives, Replicas, Reference)

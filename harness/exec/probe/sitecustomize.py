"""Python runs this as it starts. It arms the probe, for when the program imports torch."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any


class AfterTorch:
    """Finds torch where the other finders do, and installs the probe once it is loaded."""

    is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        loader: Any = spec and spec.loader
        if loader:
            load = loader.exec_module

            def load_and_probe(module: ModuleType) -> None:
                load(module)
                if module.__name__ == "torch":
                    importlib.import_module("rankle_probe").install()

            loader.exec_module = load_and_probe
        return spec


def run_the_hidden_one() -> None:
    """This file stands before any sitecustomize of the user's own, which must still run."""
    here = os.path.dirname(__file__)
    spec = importlib.machinery.PathFinder.find_spec(__name__, [p for p in sys.path if p != here])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "RANKLE_CHANNEL" in os.environ:
    sys.meta_path.insert(0, AfterTorch())
if "RANKLE_REFERENCE" in os.environ:
    importlib.import_module("rankle_shield").raise_shield()
run_the_hidden_one()

"""Running code once a module has been imported, without importing it."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .signals import suppress_own


class Finder:
    """Finds a module where the other finders do, and has its loader call back."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self.name = name
        self.callback = callback
        self.is_searching = False
        self.has_called = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name or self.is_searching or self.has_called:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec and spec.loader:
            with contextlib.suppress(AttributeError):  # a loader of the old kind, or a frozen one
                self.extend(spec.loader)
        return spec

    def extend(self, loader: Any) -> None:
        load = loader.exec_module

        def load_and_call(module: ModuleType) -> None:
            load(module)
            if module.__name__ == self.name and not self.has_called:
                self.has_called = True
                with suppress_own(Exception):
                    self.callback()

        loader.exec_module = load_and_call


def after_import(name: str, callback: Callable[[], None]) -> None:
    """Calls back once: now if the module is loaded, and otherwise when it has been."""
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, Finder(name, callback))

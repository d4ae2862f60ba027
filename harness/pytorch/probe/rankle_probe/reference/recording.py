"""What the ranks drew in each step. They tell it to Rankle, and one rank reads it from a file."""

from __future__ import annotations

import collections
import json
from dataclasses import dataclass, field
from typing import Any

from .trees import from_text


@dataclass(eq=False)
class Batch:
    """One that a loader has yielded, or the arguments of one call of a model or of a loss."""

    source: object  # the same for batches that can be regrouped with each other
    rows: int
    text: str = ""  # pickled; only in the run that records
    is_collated: bool = True  # otherwise it is a list of samples
    is_short: bool = False  # it has fewer rows than the first of its pass
    place: dict[str, Any] = field(default_factory=dict)  # of a loader's: see loaders.py
    step: int | None = None  # the first that trained on it, or that it is replayed for
    is_used: bool = False


class Recording:
    def __init__(self, path: str, control: str | None) -> None:
        self.control = control
        # By step and source, without the repeats of ranks that read the same batch.
        self.batches: dict[tuple[int, str], dict[str, bool]] = collections.defaultdict(dict)
        # The rest is rank 0's.
        self.places: dict[int, dict[int, tuple[int, str]]] = collections.defaultdict(dict)
        self.lengths: dict[int, int] = {}  # by loader
        self.passes: dict[int, tuple[int, bool]] = {}  # batches yielded, and whether it ended
        self.settings: dict[int, list[dict[str, Any]]] = {}  # by step
        self.is_flat = False
        with open(path, encoding="utf-8") as file:
            for entry in sorted(map(json.loads, file), key=lambda entry: entry["rank"]):
                if "text" in entry:
                    self.add_batch(entry)
                elif entry["rank"] == 0:
                    self.passes.update((int(key), tuple(n)) for key, n in entry["passes"].items())
                    self.settings[entry["step"]] = entry["settings"]
                    self.is_flat = entry["is_flat"]

    def add_batch(self, entry: dict[str, Any]) -> None:
        key, place = (entry["step"], entry["source"]), entry["place"]
        self.batches[key][entry["text"]] = entry["is_collated"]
        if place and entry["rank"] == 0:
            self.places[place["pass"]][place["index"]] = key
            if place["length"] is not None:
                self.lengths[place["loader"]] = place["length"]

    def chosen(self, key: tuple[int, str]) -> list[Any]:
        """Those that this run is to train on."""
        texts = list(self.batches[key])
        if self.control in ("smallest", "others") and len(texts) > 1:
            smallest = min(texts, key=len)  # whose padding is the least like the whole's
            texts = [text for text in texts if (text is smallest) == (self.control == "smallest")]
        return [from_text(text) for text in texts]

    def is_collated(self, key: tuple[int, str]) -> bool:
        return any(self.batches[key].values())

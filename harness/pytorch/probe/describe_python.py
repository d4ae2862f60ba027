"""describe_python.py FILE

Writes there, as JSON, which Python this is, which distributions it has, and which files make up
PyTorch and its requirements. It imports none of them.
"""

from __future__ import annotations

import contextlib
import json
import os
import platform
import re
import sys
from importlib.metadata import PathDistribution
from pathlib import Path


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def find_metadata() -> dict[str, Path]:
    """By the distribution's name. As for an import, the first on the module path counts."""
    found: dict[str, Path] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in sorted(Path(folder).absolute().iterdir()):
                if entry.suffix in (".dist-info", ".egg-info"):
                    found.setdefault(normalized(entry.stem.split("-")[0]), entry)
    return found


def requirements_of(metadata: Path, extra: str) -> list[tuple[str, str]]:
    """Names, each with one of its extras or none. Only the marker `extra` is evaluated."""
    wanted = []
    for line in PathDistribution(metadata).requires or []:
        requirement = re.match(r"([\w.-]+)\s*(?:\[(.*?)\])?", line)
        extras = re.findall(r"""extra\s*==\s*["'](.*?)["']""", line)
        if requirement and (not extras or extra in map(normalized, extras)):
            name = normalized(requirement[1])
            own_extras = ["", *(requirement[2] or "").split(",")]
            wanted += [(name, normalized(own.strip())) for own in own_extras]
    return wanted


def needed_by_torch(found: dict[str, Path]) -> list[str]:
    seen = set()
    pending = [("torch", "")]
    while pending:
        name, extra = pending.pop()
        if name in found and (name, extra) not in seen:
            seen.add((name, extra))
            pending += requirements_of(found[name], extra)
    return sorted({name for name, _ in seen})


def top_level_paths(metadata: Path) -> list[str]:
    distribution = PathDistribution(metadata)
    record = (distribution.read_text("RECORD") or "").splitlines()
    modules = (distribution.read_text("top_level.txt") or "").split()
    names = {re.split("[/,]", line)[0] for line in record} or {
        module + ending for module in modules for ending in ("", ".py")
    }
    names = (names | {metadata.name}) - {"", ".", "..", "__pycache__"}
    return [
        str(metadata.parent / name) for name in sorted(names) if (metadata.parent / name).exists()
    ]


def version_of(metadata: Path) -> str:
    """An installer puts it in the name, which spares reading the file."""
    parts = metadata.stem.split("-")
    return parts[1] if len(parts) > 1 else PathDistribution(metadata).version or "unknown"


def describe() -> dict[str, object]:
    found = find_metadata()
    return {
        "executable": os.path.realpath(sys.executable),
        "version": platform.python_version(),
        "installed": {name: version_of(metadata) for name, metadata in found.items()},
        "torch": {name: top_level_paths(found[name]) for name in needed_by_torch(found)},
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(describe()))

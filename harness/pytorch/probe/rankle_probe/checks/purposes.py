"""What a call of a process group is for, read from the PyTorch code that makes it."""

from __future__ import annotations

import functools
import os
from types import FrameType
from typing import Any

from .. import internals
from ..locations import TORCH, own_calls, place_of
from ..modules import Modules

LONGEST_NAMES = 65536  # of all the parameters of one call together
LONGEST_SHOWN_NAME = 48


@functools.lru_cache(maxsize=4096)
def roles_of(file: str, function: str) -> tuple[str, str]:
    """What the calls beneath this function are, and what they serve. Either may be empty."""

    def look_up(table: dict[tuple[str, str], str]) -> str:
        fits = (
            text for (part, name), text in table.items() if part in file and name in ("", function)
        )
        return next(fits, "") if file.startswith(TORCH) else ""

    return look_up(internals.CALLS_OF), look_up(internals.CALLS_FOR)


def names_in(frame: FrameType, modules: Modules) -> tuple[list[str], bool]:
    """The parameters of FSDP's call, and whether their names must be the same on every rank."""
    variables = frame.f_locals
    if names := internals.fsdp2_names(variables):
        return names, True
    # These names depend on which module the rank called first.
    return [modules.name_of(*place) for place in internals.fsdp1_places(variables)], False


def summary_of(names: list[str]) -> str:
    """As in "layers.3.*" or "embed.weight and 4 more"."""
    if len(names) == 1:
        return names[0][-LONGEST_SHOWN_NAME:]
    if module := os.path.commonprefix(names).rpartition(".")[0]:
        return f"{module[-LONGEST_SHOWN_NAME:]}.*"
    return f"{names[0][-LONGEST_SHOWN_NAME:]} and {len(names) - 1} more"


def purpose_of(signature: dict[str, Any], modules: Modules) -> dict[str, Any]:
    """The fields that tell it, for the call that this thread is making."""
    what = why = caller = ""
    fields: dict[str, Any] = {}
    for frame, _ in own_calls():
        code = frame.f_code
        distance = place_of(code.co_filename)[0]
        if distance == 3 or code.co_filename.endswith(internals.WRAPPERS):
            continue
        caller = caller or code.co_name
        if distance == 0:
            break
        role, goal = roles_of(code.co_filename, code.co_name)
        why = goal or why
        if role.startswith("FSDP") and not what:
            names, are_alike = names_in(frame, modules)
            what = f"{role} of {summary_of(names)}" if names else role
            if names and len(text := " ".join(names)) <= LONGEST_NAMES:
                fields.update(parameters=text, must_agree=are_alike)
        elif role and not what:
            what = role
    if signature["op"] == "all_reduce" and caller in ("", internals.BACKWARD):
        is_map = signature.get("dtype") == "i32"
        what = "DDP's map of used parameters" if is_map else "DDP's bucket of gradients"
    if what or why:
        fields["purpose"] = f"{what}, for {why}" if what and why else what or f"for {why}"
    return fields

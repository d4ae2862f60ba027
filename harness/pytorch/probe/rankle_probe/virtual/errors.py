"""Tells the errors that a real GPU would raise from those that are the emulation's."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import torch

PACKAGE = os.path.dirname(__file__) + os.sep
TORCH_CUDA = os.path.dirname(torch.cuda.__file__) + os.sep

# What PyTorch says of a call that it cannot do on the CPU or over gloo. No tensor is really on a
# GPU, so an operator that speaks of one has not met the program's mistake.
SIGNS_OF_A_LIMIT = re.compile(
    r"cuda|cudnn|\bgpu|\bcpu\b|_cpu\b|mkldnn|onednn|no (available kernel|viable backend)"
    r"|not implemented for '(half|bfloat16|complexhalf|float8)|does not (support|implement)"
    r"|cannot use reduceop|unsupported(?! operation)|invalid scalar type",
    re.IGNORECASE,
)


class BeyondVirtualGpus(NotImplementedError):
    """Rankle knows this name, and makes the cell an error instead of a finding."""


def raise_as_a_gpu_would(error: Exception) -> NoReturn:
    raise error


def pass_on(function: Callable[..., Any], *positional: Any, **named: Any) -> Any:
    return function(*positional, **named)


def last_call_of(error: BaseException) -> tuple[str, str]:
    """The file and the function in which it was raised."""
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return (frames[-1].co_filename, frames[-1].co_name) if frames else ("", "")


def is_deliberate(error: BaseException) -> bool:
    return last_call_of(error) == (__file__, raise_as_a_gpu_would.__name__)


def raise_if_a_limit(error: Exception, operation: str) -> None:
    """For an exception from one of PyTorch's own operations, which ran on the CPU."""
    is_ours = isinstance(error, BeyondVirtualGpus) or is_deliberate(error)
    if not is_ours and SIGNS_OF_A_LIMIT.search(str(error)):
        first_line = str(error).partition("\n")[0][:200]
        raise BeyondVirtualGpus(f"{operation} cannot be done on the CPU: {first_line}") from error


def is_fault_of_ours(error: BaseException) -> bool:
    """Whether it comes from this package's own code, or from a part of CUDA that it lacks."""
    file, function = last_call_of(error)
    owner = getattr(error, "obj", None)  # of an AttributeError, from Python 3.10
    if (owner if isinstance(owner, type) else type(owner)).__module__.startswith(__package__):
        return True
    if file.startswith(TORCH_CUDA):
        return isinstance(error, (AttributeError, ImportError))
    is_passed_on = function.startswith("pass_on") or is_deliberate(error)
    return isinstance(error, Exception) and file.startswith(PACKAGE) and not is_passed_on


def limit_behind(error: BaseException) -> BaseException | None:
    """The exception that is the emulation's, among this one and those that led to it."""
    chain = [error]
    for link in chain:
        if isinstance(link, BeyondVirtualGpus) or is_fault_of_ours(link):
            return link
        if (cause := link.__cause__ or link.__context__) and not any(cause is x for x in chain):
            chain.append(cause)
    return None

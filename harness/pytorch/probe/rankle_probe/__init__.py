"""Rankle's probe. It tells what a rank of a PyTorch job does, and judges nothing.

This module, `captures`, `channel`, `imports` and `signals` also run on Python 3.7 and without a
usable torch, to say that the job cannot be checked. The rest needs Python 3.8 and PyTorch 2.4.
"""

from __future__ import annotations

import os
import re
import sys
from typing import TYPE_CHECKING

from .imports import after_import
from .signals import is_the_programs

if TYPE_CHECKING:
    from .channel import Channel

OLDEST_PYTORCH = (2, 4)


def arm() -> None:
    """Installs the probe once torch is imported, if Rankle has started this process."""
    if "RANKLE_CHANNEL" in os.environ:
        after_import("torch", install)


def install() -> None:
    from .channel import Channel, Settings

    version = str(getattr(sys.modules["torch"], "__version__", ""))
    channel = Channel(os.environ["RANKLE_CHANNEL"], Settings.from_environment(), version)
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if release < OLDEST_PYTORCH:
        found = f"PyTorch {version}" if version else "a torch that has no version"
        needed = "{}.{}".format(*OLDEST_PYTORCH)
        channel.give_up(f"the probe cannot check {found}, as it needs {needed} or later")
        if channel.settings.virtual_gpus:
            refuse_virtual_gpus(channel, f"they need PyTorch {needed} or later, and not {found}")
        return
    try:
        from .probe import Probe

        Probe(channel).install()
    except Exception as error:
        channel.give_up(f"the probe could not start on PyTorch {version}: {error!r}")
        if is_the_programs(error):
            raise
    if channel.settings.virtual_gpus:
        install_virtual_gpus(channel)


def install_virtual_gpus(channel: Channel) -> None:
    """After the checks, so that the program's calls have become gloo's when those see them."""
    try:
        from . import virtual

        virtual.install(channel.settings.virtual_gpus, channel.settings.gpu_memory)
        if not channel.settings.extra:  # where hooks only read, which needs no claimed device
            channel.around_hooks = virtual.on_the_cpu
    except Exception as error:
        refuse_virtual_gpus(
            channel, f"they could not start on PyTorch {channel.pytorch}: {error!r}"
        )


def refuse_virtual_gpus(channel: Channel, reason: str) -> None:
    """Ends the process, which would otherwise fail by our fault or train on the CPU unnoticed."""
    message = f"BeyondVirtualGpus: {reason}"
    channel.send_as_no_rank("failure", message=message, at="")
    raise SystemExit(message)

"""How a process comes to be a rank, and whether it starts ranks of its own."""

from __future__ import annotations

import os
import socket
import sys
import zlib
from collections.abc import Callable
from typing import Any

from . import internals
from .channel import Identity
from .guard import Call, Guard
from .imports import after_import

ELASTIC_LAUNCHER = "torch.distributed.launcher.api"  # behind torchrun and `accelerate launch`


def loopback_listener(port: int) -> int | None:
    """None if the port is taken. The store then shares an earlier one's server, or says so."""
    try:
        with socket.create_server(("127.0.0.1", port)) as listener:
            listener.setblocking(True)
            return listener.detach()
    except OSError:
        return None


def place_of(store: Any) -> object:
    """Tells apart the stores of jobs that run side by side: a port, a file's digest, or None."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    if hasattr(store, "path"):
        return zlib.crc32(os.fsencode(os.path.realpath(store.path)))
    return getattr(store, "port", None)


class Launch:
    def __init__(self, guard: Guard, begin_rank: Callable[[], None]) -> None:
        self.guard = guard
        self.channel = guard.channel
        self.begin_rank = begin_rank
        self.port = os.environ.get("MASTER_PORT")

    def install(self) -> None:
        internals.observe_rendezvous(self.guard, before=self.before_rendezvous)
        internals.observe_new_groups(self.guard, before=self.before_new_group)
        if self.channel.settings.rank is not None:
            # Rankle has chosen this port, and the store would listen there on every interface.
            optional = Guard(self.channel, [])
            optional.run(internals.choose_store_listeners, optional, self.listener_for)
            after_import(ELASTIC_LAUNCHER, lambda: optional.run(self.observe_launcher, optional))

    def listener_for(self, port: int) -> int | None:
        is_ours = str(port) == self.port and os.environ.get("MASTER_ADDR") == "127.0.0.1"
        return loopback_listener(port) if is_ours else None

    def observe_launcher(self, guard: Guard) -> None:
        def before(_call: Call) -> None:
            self.channel.send_as_no_rank("launcher")

        guard.observe(sys.modules[ELASTIC_LAUNCHER], "launch_agent", before=before)

    def identify(self, rank: int, size: int, place: object) -> None:
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        if self.channel.identify(Identity(int(rank), int(size), f"{place} {attempt}")):
            self.begin_rank()
            self.channel.write(b"")  # the hello, before the call can fail or block

    def before_rendezvous(self, call: Call) -> None:
        port, rank, size = internals.rendezvous_of(call)
        if size is not None and 0 <= rank < size:
            self.identify(rank, size, port)

    def before_new_group(self, call: Call) -> None:
        group = internals.new_group_of(call)
        if not group.members and group.rank is not None and 0 <= group.rank < group.size:
            self.identify(group.rank, group.size, place_of(group.store))

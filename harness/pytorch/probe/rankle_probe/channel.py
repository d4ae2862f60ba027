"""The connection to Rankle. docs/probe.md describes its messages, each a line of JSON."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .captures import Captures
from .signals import is_the_programs, suppress_own

if TYPE_CHECKING:
    from typing import Literal

    # A check leaves a part of the job out, does not apply to it, or is lost by a fault of ours.
    Extent = Literal["part", "whole", "lost"]

PROTOCOL = 2
PAUSE = b"p"
INTERRUPTED = "a signal handler raised an exception within the probe"


class Settings(NamedTuple):
    """What Rankle asks of the probe."""

    rank: int | None  # that Rankle started; None under a launcher
    world_size: int
    checks: list[str]  # that are to gather evidence
    extra: dict[str, Any] | None  # None in the user's own run; `purpose` says what else it holds
    virtual_gpus: int = 0
    gpu_memory: int = 0  # of each of those, in MiB; 0 for the default

    @staticmethod
    def from_environment() -> Settings:
        return Settings(**json.loads(os.environ["RANKLE_SETTINGS"]))


class Identity(NamedTuple):
    """Who a process takes itself for."""

    rank: int
    size: int
    job: str = ""  # tells apart the jobs of one launcher


def encode(kind: str, **fields: Any) -> bytes:
    """Lone surrogates and NUL are replaced, since Rankle's strings can hold neither."""
    line = json.dumps({"is": kind, **fields}, ensure_ascii=False) + "\n"
    return line.replace(r"\\", r"\u005c").replace(r"\u0000", " ").encode(errors="replace")


def connect(path: str) -> socket.socket:
    """Goes through the folder's descriptor, since a socket's address is short."""
    with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
        folder = os.open(os.path.dirname(path), os.O_PATH)
        always.callback(os.close, folder)
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.setblocking(True)  # whatever the program's default timeout
        connection.connect(f"/proc/{os.getpid()}/fd/{folder}/{os.path.basename(path)}")
        on_failure.pop_all()
    return connection


def file_of(connection: socket.socket) -> tuple[int, int]:
    facts = os.fstat(connection.fileno())
    return facts.st_dev, facts.st_ino


class Channel:
    """Connects with its first message, so a process that does not train takes no rank's place."""

    def __init__(self, path: str, settings: Settings, pytorch: str) -> None:
        self.path = path
        self.settings = settings
        self.pytorch = pytorch
        self.identity = Identity(settings.rank or 0, settings.world_size)
        self.connection: socket.socket | None = None
        self.file = (0, 0)  # of the connection
        self.is_silent = False
        self.is_fork = False
        self.gaps: dict[bytes, None] = {}  # in order; every connection is told of them all
        self.lock = threading.RLock()
        self.captures = Captures()  # here, since every guard has the channel
        self.around_hooks: Callable[[], Any] | None = None  # gives a context for each hook
        os.register_at_fork(after_in_child=self.after_fork)

    def after_fork(self) -> None:
        """A fork, such as a loader's worker, is silent unless it joins a process group."""
        self.lock = threading.RLock()
        self.captures = Captures()
        self.is_fork = True
        self.close()

    def fall_silent(self) -> None:
        """The connection stays open, so that its end marks the end of the process."""
        self.is_silent = True
        if self.connection:
            self.connection.detach()
        self.connection = None

    def own_connection(self) -> socket.socket:
        """Raises if there is none. The program may have closed its number, and used it again."""
        if not self.connection or file_of(self.connection) != self.file:
            raise OSError("the program has closed it")
        return self.connection

    def close(self) -> None:
        with suppress_own(OSError):
            self.own_connection().close()
        self.fall_silent()

    def identify(self, identity: Identity) -> bool:
        """Speaks as this rank from now on. False if it did so already."""
        with self.lock:
            if self.connection and identity[:2] == self.identity[:2]:
                return False
            if self.is_silent and not self.is_fork:
                return False
            if self.connection:
                self.send("exit")
                self.close()
            self.identity = identity
            self.is_silent = self.is_fork = False
            return True

    def hello(self, **identity: Any) -> bytes:
        slot = self.settings.rank
        return encode("hello", protocol=PROTOCOL, pytorch=self.pytorch, slot=slot, **identity)

    def send(self, kind: str, **fields: Any) -> None:
        self.write(encode(kind, **fields))

    def write(self, data: bytes) -> None:
        """Unbuffered, since the next call may be the process's last."""
        with self.lock:
            if self.is_silent:
                return
            try:
                if not self.connection:
                    self.connection = connect(self.path)
                    self.file = file_of(self.connection)
                    data = self.hello(**self.identity._asdict()) + b"".join(self.gaps) + data
                self.own_connection().sendall(data, socket.MSG_NOSIGNAL)
            except BaseException as error:
                self.fall_silent()  # half a message may have gone
                if is_the_programs(error):
                    self.give_up(INTERRUPTED)
                    raise
                self.give_up(f"the probe lost its connection to Rankle: {error}")

    def send_as_no_rank(self, kind: str, **fields: Any) -> None:
        """For a process that is no rank, or none yet."""
        with suppress_own(OSError), connect(self.path) as connection:
            connection.sendall(self.hello() + encode(kind, **fields), socket.MSG_NOSIGNAL)

    def note_gap(self, reason: str, checks: Sequence[str], extent: Extent = "whole") -> None:
        message = encode("gap", checks=checks, reason=reason, extent=extent)
        with self.lock:
            if message not in self.gaps:
                self.gaps[message] = None
                if self.connection:
                    self.write(message)

    def give_up(self, reason: str) -> None:
        """Says that no check applies, and nothing more."""
        self.send_as_no_rank("gap", reason=reason, extent="lost")
        self.close()

    def next_request(self, flags: int = 0) -> bytes:
        """Rankle's latest, or nothing."""
        with suppress_own(OSError):
            connection = self.own_connection()
            with contextlib.suppress(BlockingIOError):  # the usual answer, so it is kept cheap
                return connection.recv(64, flags)[-1:]
        return b""

    def is_asked_to_pause(self) -> bool:
        return self.next_request(socket.MSG_DONTWAIT) == PAUSE

    def pause(self) -> None:
        """Waits here until Rankle ends the job, or lets it go on."""
        self.send("pause")
        while self.next_request() == PAUSE:
            pass

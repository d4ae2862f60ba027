"""A Python that has imported torch, and forks ranks on request.

Standard input is a socket. It writes 0 there when it is ready, and answers each line of JSON with
a rank's process id. The rank is forked twice, so that Rankle's reaper adopts it.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import json
import os
import runpy
import signal
import struct
import sys
import threading
import time
from typing import Any, NoReturn

import torch
from rankle_probe import arm, internals

PR_SET_PDEATHSIG = 1
PR_SET_NO_NEW_PRIVS = 38
LANDLOCK_CREATE_RULESET = 444
LANDLOCK_RESTRICT_SELF = 446
LANDLOCK_SCOPE_SIGNAL = 2


def enter_namespaces(paths: list[str]) -> None:
    """Does for a fork what rk_enter_confinement does for a new program, or raises."""
    libc = ctypes.CDLL(None, use_errno=True)
    folder = os.getcwd()
    for namespace in [os.open(path, os.O_RDONLY) for path in paths]:
        if libc.setns(namespace, 0) != 0:
            raise OSError(ctypes.get_errno(), "cannot enter the confinement")
    os.chdir(folder)
    if libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot give up privileges")
    attributes = struct.pack("3Q", 0, 0, LANDLOCK_SCOPE_SIGNAL)
    ruleset = libc.syscall(LANDLOCK_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    if ruleset >= 0:
        libc.syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0)
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            with contextlib.suppress(OSError):  # the listing's own is closed already
                os.close(int(name))


def become_rank(request: dict[str, Any], reaper: int) -> None:
    while os.getppid() != reaper:
        os.kill(reaper, 0)  # raises if it has gone
        time.sleep(0.001)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(request["output"], os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if request["namespaces"]:
        enter_namespaces(request["namespaces"])
    os.environ.update(setting.split("=", 1) for setting in request["environment"])
    # Forks would share these states, which hides a missing seed. Python reseeds its own.
    torch.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    arm()


def run_program(words: list[str]) -> NoReturn:
    """As Python would, given these arguments. Its objects live until the process ends."""
    try:
        if words[0] == "-m":
            sys.argv, sys.path[0] = words[1:], os.getcwd()
            _variables = runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv, sys.path[0] = words, os.path.dirname(os.path.realpath(words[0]))
            _variables = runpy.run_path(words[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            leave(stop.code or 0)
        print(stop.code, file=sys.stderr)
        leave(1)
    except BaseException as error:
        sys.last_value = error
        sys.excepthook(type(error), error, error.__traceback__)
        leave(1)
    leave(0)


def leave(status: int) -> NoReturn:
    """Does what a program may count on at its end, and spares the rest: unloading torch is slow."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    files = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
    streams = [thing for thing in gc.get_objects() if type(thing) in files]
    for stream in [*streams, sys.stdout, sys.stderr]:
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def serve() -> None:
    reaper = os.getppid()
    with contextlib.suppress(ImportError):
        internals.import_compiler()
    gc.freeze()
    os.write(0, b"0\n")
    for line in sys.stdin.buffer:
        request = json.loads(line)
        go_between = os.fork()
        if go_between:
            os.waitpid(go_between, 0)
            with contextlib.suppress(OSError):  # as rk_reap_child does
                os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{go_between}_{os.getuid()}")
            continue
        rank = os.fork()
        if rank:
            os.setpgid(rank, rank)
            os.write(0, b"%d\n" % rank)
            os._exit(0)
        become_rank(request, reaper)
        run_program(request["words"])


if __name__ == "__main__":
    serve()

"""Runs a function as the ranks of a job, each in a fork, with the probe or without it."""

import atexit
import os
import pickle
import re
import signal
import socket
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import rankle_probe
from fake_rankle import FakeRankle

# The time and the process or thread, with which PyTorch begins a line of its log.
LOG_STAMP = re.compile(r"\d+ \d\d:\d\d:\d\d\.\d+ \d*")


class Run(NamedTuple):
    results: list  # what the function returned, by rank
    outputs: list
    statuses: list  # as os.waitpid gives them
    rankle: FakeRankle


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


def be_rank(job, variables, prepare, files):
    """Starts and ends as a program does, without what pytest has put in place."""
    status = 1
    try:
        output = os.open(files.with_suffix(".output"), os.O_WRONLY | os.O_CREAT)
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = open(output, "w", buffering=1)
        atexit._clear()
        warnings.resetwarnings()
        warnings._showwarnmsg_impl = lambda warning: print(repr(warning.message))
        os.environ.update(variables)
        if prepare:
            prepare()
        rankle_probe.arm()
        files.write_bytes(pickle.dumps(job()))
        status = 0
    except SystemExit as stop:
        status = stop.code
    except BaseException as error:
        sys.last_value = error
        sys.excepthook(*sys.exc_info())
    finally:
        try:
            atexit._run_exitfuncs()
        finally:
            os._exit(status if isinstance(status, int) else 1)


def run(job, size=1, *, probed=True, launched=False, prepare=None, answer=None, **settings):
    """`prepare` runs before the probe is installed. `launched` is as under --launcher."""
    with FakeRankle(answer) as rankle, tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(rank)) for rank in range(size)]
        shared = {
            "WORLD_SIZE": str(size),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            "GLOO_SOCKET_IFNAME": "lo",
            "STORE_FILE": os.path.join(folder, "store"),
        }
        running, statuses = {}, [None] * size

        def have_ended():
            for rank, process in list(running.items()):
                ended, statuses[rank] = os.waitpid(process, os.WNOHANG)
                if ended:
                    del running[rank]
            return not running

        try:
            for rank in range(size):
                variables = {**shared, "RANK": str(rank)}
                if probed:
                    place = (None, 1) if launched else (rank, size)
                    variables.update(rankle.variables(*place, **settings))
                running[rank] = os.fork() or be_rank(job, variables, prepare, files[rank])
            rankle.serve_until(have_ended)
        finally:
            for process in running.values():
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)
        results = [pickle.loads(file.read_bytes()) if file.exists() else None for file in files]
        outputs = [LOG_STAMP.sub("", file.with_suffix(".output").read_text()) for file in files]
        return Run(results, outputs, statuses, rankle)


def run_well(job, size=1, **options):
    outcome = run(job, size, **options)
    assert outcome.statuses == [0] * size, "\n".join(outcome.outputs)
    return outcome


def run_unchanged(job, size=1, **options):
    """The job must return and print the same with the probe as without it."""
    bare = run_well(job, size, probed=False, **options)
    probed = run_well(job, size, **options)
    assert probed.results == bare.results
    assert probed.outputs == bare.outputs
    return probed

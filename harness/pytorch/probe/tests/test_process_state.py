"""A program may do what it likes with its own signals, descriptors and warnings."""

import contextlib
import functools
import os
import signal
import socket
import stat
import sys
import threading
import time
import warnings

import pytest
import torch
import torch.distributed as dist
from fake_rankle import ALL_CHECKS
from forks import run_unchanged, run_well
from rankle_probe import install, internals
from rankle_probe.imports import after_import
from rankle_probe.probe import Probe
from training import STEPS, join, new_model, outcome_of, train, train_alone, train_with_ddp


def raise_timeout(*_arguments):
    raise TimeoutError("the program's own")  # an OSError, as a lost connection's is


def raise_once(number, _frame):
    signal.signal(number, signal.SIG_DFL)
    raise_timeout()


class Alarm:
    def __call__(self, _number, _frame):
        raise_timeout()

    def ring(self, *_arguments):
        raise_timeout()


def interrupt(owner, name):
    """Has a signal arrive within the next call."""
    function = getattr(owner, name)

    def interrupted(*arguments, **named):
        setattr(owner, name, function)
        signal.raise_signal(signal.SIGUSR1)
        return function(*arguments, **named)

    setattr(owner, name, interrupted)


@pytest.mark.parametrize(
    "handler",
    [raise_timeout, raise_once, Alarm(), Alarm().ring, functools.partial(raise_timeout, 1)],
    ids=["function", "once", "object", "method", "partial"],
)
@pytest.mark.parametrize(
    "place", [(internals, "members_of"), (socket.socket, "sendall")], ids=["hook", "send"]
)
def test_an_exception_from_a_signal_handler_reaches_the_program(handler, place):
    def job():
        join()
        signal.signal(signal.SIGUSR1, handler)
        interrupt(*place)
        return outcome_of(dist.all_reduce, torch.ones(1))

    outcome = run_well(job)
    assert outcome.results == [("TimeoutError", "the program's own")]
    assert "collectives" in outcome.rankle.lost_checks(), "the ledger may be half written"


def test_an_exception_from_a_signal_handler_reaches_an_import_of_torch(tmp_path):
    def job():
        signal.signal(signal.SIGUSR1, raise_timeout)
        interrupt(Probe, "install")
        (tmp_path / "stand_in.py").touch()
        sys.path.insert(0, str(tmp_path))
        after_import("stand_in", install)
        return outcome_of(__import__, "stand_in")

    assert run_well(job).results == [("TimeoutError", "the program's own")]


def probes_descriptor():
    """The only Unix socket that is connected to the channel."""
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(number).st_mode):
                with socket.socket(fileno=os.dup(number)) as copy:
                    if copy.getpeername() == os.environ["RANKLE_CHANNEL"]:
                        return number
    raise LookupError("the probe has no connection")


def test_a_closed_descriptor_costs_the_checks_and_not_the_job():
    def job():
        train_alone()
        os.close(probes_descriptor())
        return train_alone()

    outcome = run_well(job)
    assert (outcome.results, outcome.outputs) == run_well(train_alone, probed=False)[:2]
    assert outcome.rankle.lost_checks() == ALL_CHECKS


def test_a_socket_that_takes_the_descriptors_number_is_left_alone():
    def job():
        train_alone()
        near, far = socket.socketpair()
        number = os.dup2(near.fileno(), probes_descriptor())
        far.sendall(b"in")
        train_alone()
        os.write(number, b"out")
        far.shutdown(socket.SHUT_WR)
        return os.read(number, 100), far.recv(100)

    outcome = run_well(job)
    assert outcome.results == [(b"in", b"out")]
    assert outcome.rankle.lost_checks() == ALL_CHECKS


def test_a_file_that_takes_the_descriptors_number_stays_open_in_a_fork(tmp_path):
    def job():
        train_alone()
        number = os.dup2(os.open("file", os.O_WRONLY | os.O_CREAT), probes_descriptor())
        if os.fork() == 0:
            outcome_of(os.write, number, b"from the fork")
            os._exit(0)
        os.wait()

    run_well(job)
    assert (tmp_path / "file").read_text() == "from the fork"


def test_a_default_timeout_does_not_cut_off_a_slow_rankle():
    def answer(message):
        time.sleep(0.3 if message["is"] == "hello" else 0)

    def job():
        socket.setdefaulttimeout(0.01)
        join()
        # What it tells of them is more than a socket holds.
        train(new_model(*[torch.nn.Linear(8, 8) for _ in range(900)]))
        return socket.getdefaulttimeout()

    outcome = run_well(job, answer=answer)
    assert outcome.results == [0.01]
    assert outcome.rankle.lost_checks() == set()
    assert len(outcome.rankle.messages("update")) == STEPS


def test_a_broken_connection_sends_no_sigpipe():
    def job():
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        train_alone()
        with socket.socket(fileno=os.dup(probes_descriptor())) as copy:
            copy.shutdown(socket.SHUT_RDWR)
        return train_alone()

    outcome = run_well(job)
    assert outcome.results == run_well(train_alone, probed=False).results
    assert outcome.rankle.lost_checks() == ALL_CHECKS


def test_a_job_runs_on_without_rankle():
    def move_the_channel():
        if "RANKLE_CHANNEL" in os.environ:
            os.environ["RANKLE_CHANNEL"] = os.path.abspath("nothing")

    assert run_unchanged(train_with_ddp, prepare=move_the_channel).rankle.connections == []


@pytest.mark.parametrize("launched", [False, True])
def test_warnings_may_be_errors(launched):
    prepare = functools.partial(warnings.simplefilter, "error")
    rankle = run_unchanged(train_with_ddp, 2, prepare=prepare, launched=launched).rankle
    assert rankle.checks_with_evidence() == ALL_CHECKS
    assert rankle.messages("gap") == []


def test_a_thread_that_needs_the_gil_gets_it_before_the_groups_are_destroyed():
    def job():
        join()
        may_run, saw_groups = threading.Event(), []
        thread = threading.Thread(
            target=lambda: may_run.wait() and saw_groups.append(dist.is_initialized())
        )
        thread.start()
        sys.setswitchinterval(100)  # so that it runs only if this thread sleeps
        may_run.set()
        dist.destroy_process_group()
        thread.join()
        return saw_groups

    assert run_well(job).results == [[True]]

"""Which threads are told to share a group without an order."""

import concurrent.futures
import queue
import threading

import pytest
import torch
import torch.distributed as dist
from forks import run_well
from training import join


def talk(group=None):
    dist.all_reduce(torch.ones(1), group=group)


def started(target):
    thread = threading.Thread(target=target, name="helper")
    thread.start()
    return thread


def unordered(program):
    def job():
        join()
        talk()
        program()

    rankle = run_well(job, 2).rankle
    assert rankle.lost_checks() == set(), rankle.reasons("lost")
    return rankle.messages("unordered", rank=0)


def joined():
    started(talk).join()


def pooled():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        pool.submit(talk).result()
        talk()
        concurrent.futures.wait([pool.submit(talk)])
        talk()
        pool.submit(talk)


def signalled():
    tasks, is_done = queue.Queue(), threading.Event()
    started(lambda: (tasks.get(), talk(), tasks.task_done(), tasks.get(), talk(), is_done.set()))
    talk()
    tasks.put(1)
    tasks.join()
    talk()
    tasks.put(2)
    is_done.wait()


def on_a_group_of_its_own():
    group = dist.new_group()
    thread = started(lambda: talk(group))
    talk()
    thread.join()


def in_a_callback():
    dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda _: talk()).wait()


def test_threads_that_take_turns_are_not_told():
    def program():
        for part in joined, pooled, signalled, on_a_group_of_its_own, in_a_callback:
            part()
            talk()

    assert unordered(program) == []


@pytest.mark.parametrize("first", ["helper", "MainThread"])
def test_either_outcome_of_a_race_is_told(first):
    def program():
        gate = threading.Lock()  # decides this run's order, in a way that the probe does not count
        gate.acquire()

        def take_part():
            if threading.current_thread().name == first:
                talk()
                gate.release()
            else:
                with gate:
                    talk()

        thread = started(take_part)
        take_part()
        thread.join()

    (told,) = unordered(program)
    assert told["calls"][0]["thread"] == first
    assert {call["thread"] for call in told["calls"]} == {"helper", "MainThread"}

"""A wrapped call takes the same arguments, and gives the same result or exception."""

import datetime
import os
import pickle
import sys

import pytest
import torch
import torch.distributed as dist
from forks import run_unchanged
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from training import join, new_model, outcome_of, train

HALF_A_MINUTE = datetime.timedelta(seconds=30)


def test_wait_takes_its_limit_in_every_form():
    def job():
        join()
        calls = [
            lambda work: work.wait(30.0),
            lambda work: work.wait(timeout=30.0),
            lambda work: work.wait(HALF_A_MINUTE),
            lambda work: dist.Work.wait(work, timeout=HALF_A_MINUTE),
            lambda work: work.wait() and work.wait(),
        ]
        return [call(dist.all_reduce(torch.ones(1), async_op=True)) for call in calls]

    outcome = run_unchanged(job)
    assert outcome.results == [[True] * 5]
    assert outcome.rankle.messages("gap") == []


def test_arguments_may_all_be_keywords():
    def job():
        dist.init_process_group(backend="gloo", init_method="env://", world_size=1, rank=0)
        group = dist.new_group(ranks=[0], backend="gloo", timeout=HALF_A_MINUTE)
        dist.all_reduce(tensor=torch.ones(1), op=dist.ReduceOp.MAX, group=group)
        output, target = torch.ones(2, requires_grad=True), torch.zeros(2)
        loss = torch.ops.aten.mse_loss.default(output, target=target, reduction=2)
        model = DistributedDataParallel(module=new_model(), process_group=group)
        model.register_comm_hook(hook=allreduce_hook, state=group)
        return loss.item(), train(model)

    rankle = run_unchanged(job).rankle
    assert rankle.lost_checks() == set()
    assert rankle.messages("gap") == []


def finished_work():
    return dist.all_reduce(torch.ones(1), async_op=True)


INVALID_CALLS = {
    "wait for a word": lambda: finished_work().wait("soon"),
    "wait with an unknown keyword": lambda: finished_work().wait(seconds=1),
    "wait for nothing": lambda: dist.Work.wait(),
    "reduce no tensor": lambda: dist.group.WORLD.allreduce([]),
    "reduce floats by bits": lambda: dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND),
    "broadcast from beyond the world": lambda: dist.broadcast(torch.ones(1), 5),
    "gather into too little": lambda: dist.all_gather([torch.ones(1)], torch.ones(2)),
    "a group beyond the world": lambda: dist.new_group([0, 5]),
    "a group of an unknown backend": lambda: dist.new_group(backend="cpu:unknown"),
    "DDP of nothing": lambda: DistributedDataParallel(),
    "a hook that is no function": lambda: DistributedDataParallel(new_model()).register_comm_hook(
        None, 3
    ),
    "a class that is not there": lambda: nn.functional.nll_loss(
        torch.ones(1, 2, requires_grad=True), torch.tensor([5])
    ),
    "a module with the wrong shape": lambda: new_model()(torch.ones(3)),
    "a step whose closure raises": lambda: torch.optim.SGD(new_model().parameters()).step(
        lambda: 1 / 0
    ),
}


@pytest.mark.parametrize("name", INVALID_CALLS)
def test_an_invalid_call_raises_the_same_and_the_job_goes_on(name):
    def job():
        join()
        return outcome_of(INVALID_CALLS[name]), train(DistributedDataParallel(new_model()))

    ((exception, _),) = run_unchanged(job).results
    assert isinstance(exception, tuple), "the call has raised nothing"


@pytest.mark.parametrize("launched", [False, True])
@pytest.mark.parametrize("variables", [{"MASTER_PORT": "70000"}, {"RANK": "one"}], ids=str)
def test_an_invalid_rendezvous_raises_the_same(variables, launched):
    def job():
        os.environ.update(variables)
        return outcome_of(dist.init_process_group, "gloo")

    assert run_unchanged(job, launched=launched).results[0][0] == "ValueError"


def test_sys_exit_is_as_it_was_under_a_launcher():
    def job():
        with pytest.raises(SystemExit) as stop:
            sys.exit((1, 2))
        is_itself = pickle.loads(pickle.dumps(sys.exit)) is sys.exit
        return stop.value.args, is_itself, outcome_of(sys.exit, 1, 2), outcome_of(sys.exit, code=1)

    assert run_unchanged(job, launched=True).results[0][2][0] == "TypeError"

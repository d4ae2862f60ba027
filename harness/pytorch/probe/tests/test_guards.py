"""A fault in one check, or in one private name of PyTorch, costs only what rests on it."""

import functools

import pytest
import torch
from fake_rankle import ALL_CHECKS
from forks import run_well
from rankle_probe import internals
from rankle_probe.checks import CHECKS
from rankle_probe.parameters import MOST_PARAMETERS, Parameters
from training import STEPS, train_with_ddp


@pytest.fixture(scope="module")
def bare():
    return run_well(train_with_ddp, 2, probed=False)


def fail(*_arguments, **_named):
    raise RuntimeError("broken on purpose")


def assert_only_lost(checks, bare, prepare):
    outcome = run_well(train_with_ddp, 2, prepare=prepare)
    assert (outcome.results, outcome.outputs) == (bare.results, bare.outputs)
    assert outcome.rankle.lost_checks() == checks
    assert outcome.rankle.checks_with_evidence() >= ALL_CHECKS - checks
    return outcome.rankle


def test_the_table_has_every_check():
    assert {check.name for check in CHECKS} == ALL_CHECKS


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    "method", ["__init__", "install", "begin_rank", "before_step", "after_step", "before_exit"]
)
def test_a_broken_check_is_lost_alone(bare, check, method):
    rankle = assert_only_lost({check.name}, bare, functools.partial(setattr, check, method, fail))
    assert rankle.reasons("lost") == ["the probe failed with RuntimeError('broken on purpose')"]
    assert len(rankle.messages("step", rank=0)) == STEPS


@pytest.mark.parametrize(
    ("owner", "name", "checks"),
    [
        (torch._C, "_dispatch_get_all_op_names", {"collectives"}),
        (torch, "_disable_dynamo", ALL_CHECKS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_private_name_that_is_gone_costs_only_its_checks(bare, owner, name, checks):
    assert_only_lost(checks, bare, functools.partial(delattr, owner, name))


@pytest.mark.parametrize(
    ("name", "checks"),
    [
        ("members_of", {"collectives"}),
        ("unbox_work", {"collectives"}),
        ("reduction_of", {"collectives"}),
        ("observe_new_groups", {"collectives"}),
        ("observe_operator", {"collectives"}),
        ("observe_loaders", {"data"}),
        ("own_buffers", {"replicas"}),
        ("hook_modules", {"replicas", "data", "updates"}),
        ("is_step_incidental", {"replicas", "data", "updates"}),
        ("choose_store_listeners", set()),
    ],
)
def test_a_broken_use_of_a_private_name_costs_only_its_checks(bare, name, checks):
    assert_only_lost(checks, bare, functools.partial(setattr, internals, name, fail))


def test_a_fault_in_knowing_the_parameters_spares_the_collectives(bare):
    prepare = functools.partial(setattr, Parameters, "choose", fail)
    assert_only_lost({"replicas"}, bare, prepare)


def test_parameters_beyond_the_limit_are_a_partial_gap():
    def job():
        weights = [torch.ones(1, requires_grad=True) for _ in range(MOST_PARAMETERS + 1)]
        torch.optim.SGD(weights, lr=0.1).step()

    rankle = run_well(job).rankle
    assert rankle.reasons("part") == ["only the first 2,048 of 2,049 parameters are compared"]

"""A job computes the same bits with the probe as without it."""

import copy
import pickle

import pytest
import torch
import torch.distributed as dist
from fake_rankle import ALL_CHECKS
from forks import run_unchanged
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from training import STEPS, bits_of, join, new_model, train


def test_ddp_with_dropout_batchnorm_and_adamw():
    def job():
        join()
        model = DistributedDataParallel(new_model(nn.BatchNorm1d(8), nn.Dropout()))
        bits = train(model, torch.optim.AdamW(model.parameters()), steps=20)
        dist.barrier()
        return bits

    rankle = run_unchanged(job, 2).rankle
    assert rankle.checks_with_evidence() == ALL_CHECKS
    assert rankle.lost_checks() == set()
    assert rankle.messages("gap") == []


def test_autocast():
    def job():
        with torch.autocast("cpu"):
            return train(new_model())

    assert run_unchanged(job).rankle.messages("gap") == []


def test_a_model_and_its_optimizer_are_saved_with_nothing_of_the_probes():
    def job():
        model = new_model()
        optimizer = torch.optim.Adam(model.parameters())
        train(model, optimizer)
        assert b"rankle" not in pickle.dumps((model, optimizer))
        return [sorted(vars(weight)) for weight in model.parameters()], train(copy.deepcopy(model))

    assert run_unchanged(job).rankle.lost_checks() == set()


@pytest.mark.skipif(torch.__version__ < "2.6", reason="its weight came with PyTorch 2.6")
def test_a_loss_keeps_its_arguments_while_buffers_are_followed():
    class Weighted(nn.Linear):
        def forward(self, rows):
            output = super().forward(rows)
            return output * nn.functional.l1_loss(output, rows[:, :2], weight=rows[:, 2:].abs())

    def job():
        torch.manual_seed(0)
        model = Weighted(4, 2)
        model.register_buffer("unread", torch.zeros(1))
        return train(model)

    assert run_unchanged(job).rankle.lost_checks() == set()


def test_a_trained_model_can_have_its_tensors_swapped():
    def job():
        torch.__future__.set_swap_module_params_on_conversion(True)  # as for every DTensor
        model = new_model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        train(model, optimizer)
        model.double().float()
        return train(model, optimizer)

    rankle = run_unchanged(job).rankle
    assert rankle.lost_checks() == set()
    assert len(rankle.messages("replicas")) == 2 * STEPS


def test_a_lazy_module():
    def job():
        torch.manual_seed(0)
        return train(nn.Sequential(nn.LazyLinear(2)))

    assert run_unchanged(job).rankle.lost_checks() == set()


def test_per_sample_gradients_by_torch_func():
    def job():
        model = new_model()

        def loss(weights, row):
            output = torch.func.functional_call(model, weights, row)
            return nn.functional.mse_loss(output, row[:2])

        gradients = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))
        by_name = gradients(dict(model.named_parameters()), torch.randn(5, 4))
        return bits_of(*by_name.values()), train(model)

    assert len(run_unchanged(job).rankle.messages("step")) == STEPS


def test_a_dispatch_mode_sees_no_operation_of_the_probes():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _types, arguments=(), named=None):
            seen.append(str(operator))
            return operator(*arguments, **named or {})

    def job():
        model = new_model()
        with Recorder():
            train(model)
        return seen

    seen = []
    outcome = run_unchanged(job)
    assert "aten.addmm.default" in outcome.results[0]
    assert len(outcome.rankle.messages("update")) == STEPS


@pytest.mark.skipif(torch.__version__ < "2.5", reason="it came with PyTorch 2.5")
def test_selective_checkpointing_replays_only_the_programs_operations():
    class Joined(nn.Linear):
        def forward(self, rows):
            return torch.cat([super().forward(rows), rows]).tanh()

    def contexts():
        saved = [torch.ops.aten.cat.default]
        return checkpoint.create_selective_checkpoint_contexts(saved)

    def job():
        torch.manual_seed(0)
        model, rows = Joined(4, 4), torch.randn(2, 4)
        output = checkpoint.checkpoint(model, rows, use_reentrant=False, context_fn=contexts)
        output.sum().backward()
        return bits_of(model.weight.grad)

    assert run_unchanged(job).rankle.lost_checks() == set()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_model_is_one_graph_that_is_compiled_once(backend):
    def job():
        model = torch.compile(new_model(), backend=backend, fullgraph=True)
        return train(model), dict(torch._dynamo.utils.counters["stats"])

    outcome = run_unchanged(job)
    assert outcome.results[0][1]["unique_graphs"] == 1
    assert outcome.rankle.lost_checks() == set()
    assert len(outcome.rankle.messages("step")) == STEPS


def test_a_compiled_loss_and_a_compiled_step_under_ddp():
    def job():
        join()
        model = DistributedDataParallel(new_model())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        loss = torch.compile(
            lambda *pair: nn.functional.mse_loss(*pair), backend="aot_eager", fullgraph=True
        )
        step = torch.compile(lambda: optimizer.step(), backend="eager")
        for _ in range(STEPS):
            loss(model(torch.randn(8, 4)), torch.ones(8, 2)).backward()
            step()
        dist.barrier()
        return bits_of(*model.parameters())

    rankle = run_unchanged(job, 2).rankle
    assert rankle.lost_checks() == set()
    assert len(rankle.messages("replicas", rank=0)) == STEPS

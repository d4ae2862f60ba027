"""What the probe changes and tells in the extra runs of the check `reference`."""

import array

import pytest
import torch
import torch.distributed as dist
from forks import run_well
from torch import nn
from training import STEPS, new_model, train, train_alone


def run_extra(job, **changes):
    request = dict(purpose="reference", steps=STEPS, recording=None, control=None)
    request = {**request, "stretch": 1.0, "noise_seed": 0, **changes}

    def answer(message):
        return b"r" if message["is"] == "pause" else None

    outcome = run_well(job, checks=[], extra=request, answer=answer)
    assert outcome.rankle.messages("gap") == []
    return outcome


def last_samples(outcome, quantity):
    told = [m for m in outcome.rankle.observations("samples") if m["quantity"] == quantity]
    return [array.array("d", bytes.fromhex(x)).tolist() for x in told[-1]["values"].values()]


def test_it_pauses_after_its_last_step():
    kinds = [message["is"] for message in run_extra(train_alone, steps=2).rankle.messages()]
    assert [kind for kind in kinds if kind in ("step", "pause")][:3] == ["step", "step", "pause"]


def test_the_samples_are_the_weights_and_their_gradients():
    def job():
        model = new_model()
        train(model)
        return [(p.flatten().tolist(), p.grad.flatten().tolist()) for p in model.parameters()]

    outcome = run_extra(job)
    weights, gradients = map(list, zip(*outcome.results[0]))
    assert last_samples(outcome, "weight") == weights
    assert last_samples(outcome, "gradient") == gradients


@pytest.mark.parametrize(
    ("hook", "weights"), [(lambda g: None, [1.0]), (lambda g: g, [1.0]), (lambda g: g / 2, [])]
)
def test_a_loss_has_no_known_weight_once_a_hook_changes_its_gradient(hook, weights):
    def add_hook(_model, _arguments, output):
        output.register_hook(hook)

    def job():
        model = new_model()
        model.register_forward_hook(add_hook)
        train(model)

    step = run_extra(job).rankle.observations("step")[0]
    assert [weight for _name, weight, _value in step["means"]] == weights


def test_dropout_and_autocast_do_nothing():
    def job():
        with torch.autocast("cpu"):
            return train(new_model(nn.Dropout()))

    plain = last_samples(run_extra(train_alone), "weight")
    assert last_samples(run_extra(job), "weight") == plain


def test_dropout_is_gone_before_a_gpu_could_fuse_it():
    """A GPU's kernels draw their masks themselves, without the operator that the CPU's call."""

    def job():
        layers = nn.ModuleList([nn.TransformerEncoderLayer(4, 2, 4), nn.LSTM(4, 4, 2, dropout=0.5)])
        layers.forward = lambda x: layers[1](layers[0](x))[0]
        with torch.profiler.profile() as profile:
            layers(torch.ones(3, 2, 4)).sum().backward()
        return {event.name for event in profile.events()}

    assert "aten::bernoulli_" in run_well(job, probed=False).results[0]
    assert "aten::bernoulli_" not in run_extra(job).results[0]


def test_the_result_of_dropout_may_still_be_changed_in_place():
    def job():
        model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Dropout())
        model(torch.ones(2, 4)).add_(1).sum().backward()

    run_extra(job)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="from PyTorch 2.9")
def test_tf32_is_forbidden_however_the_program_allowed_it():
    def job():
        torch.backends.fp32_precision = "tf32"
        torch.set_float32_matmul_precision("high")
        train(new_model())
        parts = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
        return {part.fp32_precision for part in parts}, torch.get_float32_matmul_precision()

    assert run_extra(job).results[0] == ({"ieee"}, "highest")


def test_noise_moves_the_weights_a_little_and_by_its_seed():
    exact, first, again, second = (
        run_extra(train_alone, noise_seed=seed).results[0] for seed in (0, 1, 1, 2)
    )
    assert first == again
    assert len({exact[0], first[0], second[0]}) == 3
    assert array.array("f", first[0]).tolist() == pytest.approx(
        array.array("f", exact[0]), abs=1e-5
    )
    assert first[-1] == exact[-1], "the program's random state has moved"


@pytest.mark.parametrize("is_drawn", [False, True])
def test_a_random_number_that_the_ranks_add_up_is_a_doubt(is_drawn):
    def share_seed(*_call):
        dist.all_reduce(torch.randint(9, ()) if is_drawn else torch.tensor(1))

    def job():
        dist.init_process_group("gloo")
        model = new_model()
        model.register_forward_pre_hook(share_seed)
        train(model)

    doubts = run_extra(job).rankle.observations("step")[0]["doubts"]
    assert doubts == ["the ranks add up random numbers, of which one rank has fewer"] * is_drawn

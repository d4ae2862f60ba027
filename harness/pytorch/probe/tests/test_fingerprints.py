"""A fingerprint sees what a norm cannot, and following buffers changes no bit."""

import pytest
import torch
from forks import run_unchanged, run_well
from rankle_probe.tensors import fingerprint_of, readable
from torch import nn
from training import new_model, train


@pytest.mark.parametrize("size", [(3, 5), (300, 70)])
def test_signs_order_and_one_bit_change_a_fingerprint(size):
    def job():
        torch.manual_seed(0)
        weight = torch.randn(size)
        nudged = weight.clone()
        nudged.view(torch.int32)[1, 1] ^= 1
        others = [-weight, weight.flip(0), weight.flip(1), nudged, weight.bfloat16()]
        return [fingerprint_of(readable(t)) for t in (weight.T.contiguous().T, weight, *others)]

    transposed, *distinct = run_well(job).results[0]
    assert transposed == distinct[0]
    assert len(set(distinct)) == len(distinct)


def test_only_a_buffer_that_training_computes_with_is_said_to_be_read():
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("centre", torch.zeros(8))
            self.register_buffer("total", torch.zeros(8))
            self.attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
            self.attention.requires_grad_(False)

        def forward(self, rows):
            self.centre.lerp_(rows.detach().mean(0), 0.1)
            self.total += rows.detach().sum(0)
            centred = rows - self.centre
            return centred + self.attention.eval()(rows.detach()[None])[0]  # on its fast path

    messages = run_unchanged(lambda: train(new_model(Centred()))).rankle.messages("replicas")
    names = {series["id"]: series["name"] for message in messages for series in message["new"]}
    read = {names[row[0]] for message in messages for row in message["values"] if row[4] == "read"}
    assert [name.partition(".")[2] for name in read] == ["centre"]

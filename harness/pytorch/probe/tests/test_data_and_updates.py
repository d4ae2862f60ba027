"""What the checks `data` and `updates` read of a job, and that they leave it as it is."""

import weakref

import torch
import torch.distributed as dist
from forks import run_unchanged
from rankle_probe.values import rows_of
from torch import nn
from torch.utils import data
from training import bits_of, join, new_model

CHECKS = ["data", "updates"]


def digests(*tensors):
    return rows_of(list(tensors)).digests


def test_a_row_of_tokens_is_the_same_however_far_it_is_padded():
    for pad in 0, 50256:
        short = digests(torch.tensor([[7, 256, pad, pad], [7, 256, 3, 4]]))
        long = digests(torch.tensor([[7, 256, pad, pad, pad, pad]]))
        assert short[0] == long[0] != short[1]


def test_every_tensor_of_a_batch_tells_its_rows_apart():
    rows = torch.zeros(3, 2, dtype=torch.bfloat16)
    first, second, third = digests(rows, torch.tensor([True, False, True]))
    assert first == third != second
    assert digests(rows, torch.ones(5)) != digests(rows, torch.zeros(5))


def test_tensors_that_cannot_be_read_are_no_rows():
    unreadable = [torch.ones(2, device="meta"), torch.eye(2).to_sparse(), torch.ones(0, 3)]
    assert rows_of([*unreadable, torch.tensor(1.0)]) is None


def test_a_job_with_loaders_draws_and_computes_the_same():
    def job():
        join()
        model = nn.parallel.DistributedDataParallel(new_model(nn.Dropout()))
        optimizer = torch.optim.AdamW(model.parameters())
        rows = torch.randn(41, 4)
        loader = data.DataLoader(rows, 8, shuffle=True, num_workers=1, persistent_workers=True)
        validation = data.DataLoader(rows, 8, sampler=data.DistributedSampler(rows))
        for _ in range(2):
            for batch in loader:
                optimizer.zero_grad()
                model(batch).relu_().sum().backward()
                optimizer.step()
            with torch.no_grad():
                count = torch.tensor(sum(len(model.module(batch)) for batch in validation))
            dist.all_reduce(count)
        return bits_of(*model.parameters(), count, torch.get_rng_state())

    rankle = run_unchanged(job, 2, checks=CHECKS).rankle
    assert rankle.lost_checks() == set()
    assert len([order for order in rankle.messages("order", 0) if "indices" in order]) == 2
    assert [told["drawn"] for told in rankle.messages("evaluation", 0)] == [21, 21]


def test_no_batch_or_output_is_kept_and_parameters_can_be_swapped():
    def job():
        model = new_model()
        optimizer = torch.optim.SGD(model[0].parameters(), lr=0.1)
        references = []
        for batch in data.DataLoader(torch.randn(4, 2048, 4), 1):
            output = model(batch)
            output.sum().backward()
            optimizer.step()
            references += [weakref.ref(batch), weakref.ref(output)]
        del batch, output
        torch.utils.swap_tensors(model[2].weight, nn.Parameter(torch.ones(2, 8)))
        return [reference() is None for reference in references]

    outcome = run_unchanged(job, checks=CHECKS)
    assert outcome.results == [[True] * 8]
    assert outcome.rankle.lost_checks() == set()

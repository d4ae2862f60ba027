"""Which uses of a buffer in flight are told, and that watching them changes nothing."""

import queue

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from forks import run_unchanged, run_well
from rankle_probe import internals
from torch import nn
from training import bits_of, join, new_model


def early_uses(job, size=1):
    rankle = run_well(job, size).rankle
    assert rankle.lost_checks() == set(), rankle.reasons("lost")
    return rankle.messages("early_use")


# The first half of `whole` is being reduced.
USES = {
    "div_": (lambda whole: whole.div_(2), True),
    "setitem": (lambda whole: whole.__setitem__(slice(3, 5), 0), True),
    "add": (lambda whole: torch.add(torch.ones(8), 1, out=whole), True),
    "_foreach_mul_": (lambda whole: torch._foreach_mul_([whole], 2), True),
    "item": (lambda whole: whole[1].item(), False),
    "cat": (lambda whole: torch.cat([torch.ones(1), whole.view(2, 4).t()[0]]), False),
    "copy_": (lambda whole: torch.empty(8).copy_(whole.data), False),
    "all_reduce": (lambda whole: dist.all_reduce(whole), True),
}


@pytest.mark.parametrize("name", USES)
def test_a_use_is_told_with_both_lines(name):
    use, writes = USES[name]

    def job():
        join()
        whole = torch.ones(8)
        work = dist.all_reduce(whole[:4], async_op=True)
        use(whole)
        work.wait()

    (told,) = early_uses(job)
    assert (told["use"], told["writes"]) == (name, writes)
    assert told["posted_at"].endswith(f":{job.__code__.co_firstlineno + 3}")
    assert told["at"].endswith(f":{use.__code__.co_firstlineno}")


def test_views_facts_and_other_parts_are_no_use():
    def job():
        join()
        whole = torch.ones(8)
        half = whole[:4]
        work = dist.all_reduce(half, async_op=True)
        assert internals.function_modes()
        whole[4:].add_(1).sum().item()
        whole[6] = len(half) + half.numel() + half.shape[0] + half.is_contiguous()
        whole[torch.tensor([5, 7])] += 1
        half.view(2, 2).t().detach().to("cpu").float().split(1), half.requires_grad_(False)
        torch.zeros_like(half).type_as(half).view_as(half), half.new_ones(2), half.data_ptr()
        nn.Parameter(torch.ones(4)).grad = half
        work.wait()
        assert not internals.function_modes()
        half.div_(2)

    assert early_uses(job) == []


def poll(is_done):
    while not is_done():
        pass


def test_every_way_to_wait_is_seen():
    ways = [
        lambda work: poll(work.is_completed),
        lambda work: work.get_future().wait(),
        lambda work: poll(work.get_future().done),
        lambda work: work.get_future().then(lambda done: done.value()[0].div_(2)).wait(),
        lambda work: torch.futures.wait_all([work.get_future()]),
        lambda work: torch.futures.collect_all([work.get_future()]).wait(),
        lambda _work: dist.barrier(),
    ]

    def job():
        join()
        buffer = torch.ones(4)
        for wait in ways:
            wait(dist.all_reduce(buffer, async_op=True))
            buffer.div_(2)
        with dist._coalescing_manager(async_ops=True) as manager:
            dist.all_reduce(buffer)
        manager.wait()
        buffer.div_(2)
        dist.group.WORLD.allreduce([buffer]).wait()
        buffer.div_(2)

    assert early_uses(job, 2) == []


NO_WAITS = {
    "a later call": lambda _work: dist.all_reduce(torch.ones(1)),
    "a barrier of another group": lambda _work: dist.barrier(dist.new_group()),
    "a future that is only taken": lambda work: work.get_future(),
}


@pytest.mark.parametrize("name", NO_WAITS)
def test_what_promises_nothing_is_no_wait(name):
    def job():
        join()
        buffer = torch.ones(4)
        NO_WAITS[name](dist.group.WORLD.allreduce([buffer]))
        buffer.sum()
        dist.barrier()

    assert [told["use"] for told in early_uses(job)] == ["sum"]


# Each gives its Work, and the ranks on which `one`, and `two`, are written by the operation.
OPERATIONS = {
    "broadcast": (lambda one, _two: dist.broadcast(one, 0, async_op=True), [1], []),
    "all_gather": (
        lambda one, two: dist.all_gather([*two.split(2)], one, async_op=True),
        [],
        [0, 1],
    ),
    "reduce_scatter": (
        lambda one, two: dist.reduce_scatter_tensor(one, two, async_op=True),
        [0, 1],
        [],
    ),
    "message": (
        lambda one, _two: dist.irecv(one, 0) if dist.get_rank() else dist.isend(one, 1),
        [1],
        [],
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_what_is_only_sent_may_be_read_and_not_written(name):
    post, *writers = OPERATIONS[name]

    def job():
        rank = join()
        buffers = torch.ones(2), torch.ones(4)
        work = post(*buffers)
        for buffer, ranks in zip(buffers, writers):
            if rank not in ranks:
                buffer.sum()
        buffers[0].zero_()
        work.wait()
        dist.barrier()

    assert [told["use"] for told in early_uses(job, 2)] == ["zero_", "zero_"]


def test_a_ranks_own_part_of_a_gather_in_place_may_be_read():
    def job():
        rank, whole = join(), torch.ones(2, 3)
        work = dist.all_gather_into_tensor(whole.view(-1), whole[rank], async_op=True)
        whole[rank].sum()
        whole[1 - rank].mean()
        work.wait()

    assert [told["use"] for told in early_uses(job, 2)] == ["mean", "mean"]


def test_a_line_that_costs_too_much_is_no_longer_watched():
    def job():
        join()
        other, modes = torch.ones(1), []
        for _ in range(600):
            work = dist.all_reduce(torch.ones(1), async_op=True)
            modes.append(len(internals.function_modes()))
            for _ in range(20):
                other.neg_()
            work.wait()
        return modes[0], modes[-1]

    assert run_well(job).results == [(1, 0)]


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("has_own_mode", [False, True])
def test_a_step_on_gradients_that_hooks_reduce(waits, has_own_mode):
    def job():
        join()
        if has_own_mode:
            torch.set_default_device("cpu")
        model, works = new_model(), []
        for tensor in model.parameters():
            tensor.register_post_accumulate_grad_hook(
                lambda tensor: works.append(dist.all_reduce(tensor.grad, async_op=True))
            )
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def wait(*_call):
            for work in works if waits else []:
                work.wait()

        optimizer.register_step_pre_hook(wait)
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
        dist.barrier()

    assert [told["use"] for told in early_uses(job)] == ([] if waits else ["the optimizer"])


def test_watching_changes_no_bit_and_compiles_nothing_anew():
    def job():
        join()
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
        rows, graphs, box = torch.randn(3, 5, 16), [], queue.Queue()

        def backend(graph, _inputs):
            graphs.append(len(graph.graph.nodes))
            return graph

        compiled = torch.compile(lambda x: x.sin() + 1, backend=backend, fullgraph=True)
        results = [compiled(rows)]
        work = dist.all_reduce(torch.ones(1), async_op=True)
        with torch.no_grad():
            results += [layer(rows), compiled(rows)]
        if internals.is_at_least(2, 6):
            results.append(F.l1_loss(rows, rows.cos(), weight=rows.abs()))
        results.append(torch.compile(lambda x: box.put(1) or x.cos(), backend="eager")(rows))
        with torch.device("cpu"):
            work.wait()
        return bits_of(*results), graphs, internals.function_modes()

    assert run_unchanged(job).rankle.lost_checks() == set()

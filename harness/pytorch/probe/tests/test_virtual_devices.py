"""What virtual GPUs refuse as CUDA and NCCL do, what they allow, and what is beyond them."""

import os
import threading

import pytest
import torch
import torch.distributed as dist
from forks import run, run_well
from rankle_probe.internals import is_at_least
from torch import nn


def on_gpus(job, size=1, **settings):
    return run_well(job, size, virtual_gpus=2, **settings).results


def outcomes_of(statements):
    """For each, the device of its result, another result as text, or its exception."""

    def job():
        outcomes = {}
        for statement in statements:
            names = {"torch": torch, "nn": nn, "host": torch.ones(2)}
            names.update(a=torch.ones(2).cuda(), b=torch.ones(2, device=1))
            try:
                result = eval(statement, names)
                outcomes[statement] = str(result.device if torch.is_tensor(result) else result)
            except Exception as error:
                outcomes[statement] = f"{type(error).__name__}: {error}"
        return outcomes

    return on_gpus(job)[0]


def test_results_are_where_cuda_puts_them():
    expected = {
        "a + a": "cuda:0",
        "b[:1].view(1, 1).T": "cuda:1",
        "b * torch.tensor(2.0)": "cuda:1",
        "torch.tensor(2.0) * b.sum()": "cuda:1",
        "b[torch.tensor([0, 1])]": "cuda:1",
        "host[a.argmax()]": "cpu",
        "host.copy_(b)": "cpu",
        "torch.zeros(a.long().sum())": "cpu",
        "torch.tensor([a.sum(), b.sum()])": "cpu",
        "torch.as_tensor(host, device='cuda:1') is host or host": "cpu",
        "torch.zeros_like(b)": "cuda:1",
        "b.new_zeros(3)": "cuda:1",
        "host.to(b)": "cuda:1",
        "host.type_as(b)": "cuda:1",
        "a.to(0) is a": "True",
        "b.cpu().numpy()": "[1. 1.]",
        "b.type()": "torch.cuda.FloatTensor",
        "repr(b)": "tensor([1., 1.], device='cuda:1')",
        "host.type(torch.cuda.LongTensor)": "cuda:0",
        "isinstance(a, torch.cuda.FloatTensor)": "True",
        "isinstance(a, torch.FloatTensor)": "False",
        "b.type(torch.LongTensor)": "cpu",
        "torch.sparse_coo_tensor([[0, 1]], host, device=1)": "cuda:1",
        "torch.eye(2).to_sparse_csr().cuda(1)": "cuda:1",
        "host.new().set_(host.untyped_storage().cuda(1))": "cuda:1",
        "torch.device(host.long().numpy()[0])": "cuda:1",
        "host.pin_memory().is_pinned()": "True",
        "nn.Linear(2, 2).to(1).weight": "cuda:1",
        "nn.Linear(2, 2, device='meta').to_empty(device='cuda').bias": "cuda:0",
        "torch.autograd.grad((a.requires_grad_().to(1) * b).sum(), a)[0]": "cuda:0",
        "torch.func.vmap(lambda x: x + torch.ones(1, device=x.device))(b)": "cuda:1",
        "torch.cuda.set_device(1) or host.cuda()": "cuda:1",
        "torch.set_default_device('cuda:0') or torch.ones(1)": "cuda:0",
    }
    assert outcomes_of(expected) == expected


def test_what_cuda_refuses_is_refused():
    expected = {
        "a + b": "two devices, cuda:0 and cuda:1",
        "nn.Linear(2, 2)(a)": "two devices, cuda:0 and cpu",
        "torch.cat([a, host])": "two devices",
        "a * torch.from_numpy(host.numpy())": "two devices",
        "a * torch.FloatTensor([1, 2])": "two devices",
        "a.sum() + b.sum()": "two devices",
        "nn.Embedding(2, 2).cuda()(torch.tensor([1]))": "two devices",
        "nn.GRU(2, 2).cuda()(host[None])": "two devices",
        "nn.utils.rnn.pack_padded_sequence(a[None], a.long())": "1D CPU int64",
        "a.expand(2, 2).add_(1)": "RuntimeError: unsupported operation",
        "host[a > 0]": "two devices",
        "a.numpy()": "TypeError: can't convert cuda:0 device type tensor",
        "a.pin_memory()": "cannot pin",
        "host.cuda(2)": "invalid device ordinal",
        "torch.rand(1, device=0, generator=torch.Generator())": "Expected a 'cuda' device type",
        "torch.zeros(1 << 40, device=1)": "OutOfMemoryError: CUDA out of memory",
        "torch.cuda.CUDAGraph()": "BeyondVirtualGpus",
        "torch.ops.aten._fused_dropout(a, 0.5)": "BeyondVirtualGpus",
        "a @ torch.ones(3).cuda()": "RuntimeError: inconsistent tensor size",
    }
    for statement, outcome in outcomes_of(expected).items():
        assert expected[statement] in outcome, statement


def test_each_device_has_a_generator_of_its_own():
    def job():
        torch.manual_seed(1)
        host_state, state = torch.get_rng_state(), torch.cuda.get_rng_state(0)
        nn.functional.dropout(torch.ones(9).cuda(), training=False)
        assert torch.cuda.get_rng_state(0).equal(state)
        first, second, other = (torch.rand(4, device=index).tolist() for index in (0, 0, 1))
        assert first == other != second and torch.get_rng_state().equal(host_state)
        torch.cuda.set_rng_state(state, 0)
        assert torch.rand(4, device=0).tolist() == first
        own = torch.Generator("cuda").manual_seed(1)
        assert [torch.rand(4, device=0, generator=own).tolist() for _ in "12"] == [first, second]

    on_gpus(job)


def test_memory_is_counted_until_a_storage_dies_or_shrinks():
    def job():
        kept = torch.ones(1 << 17, device="cuda")
        view = (kept + 1)[:1]
        used = [torch.cuda.memory_allocated()]
        with pytest.raises(torch.cuda.OutOfMemoryError):
            kept * 2
        del view
        used.append(torch.cuda.memory_allocated())
        kept.untyped_storage().resize_(4)
        return [*used, torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()]

    assert on_gpus(job, gpu_memory=1) == [[1 << 20, 1 << 19, 512, 1 << 20]]


def failures_of(job, backend="nccl"):
    def joined():
        dist.init_process_group(backend)
        job(dist.get_rank())

    messages = run(joined, 2, virtual_gpus=2).rankle.messages()
    return "\n".join(message["message"] for message in messages if message["is"] == "failure")


def test_nccl_takes_no_tensor_of_the_hosts():
    def job(_rank):
        dist.all_reduce(torch.ones(1))

    assert "No backend type associated with device type cpu" in failures_of(job)
    assert failures_of(job, "cpu:gloo,cuda:nccl") == failures_of(job, "gloo") == ""


@pytest.mark.parametrize("backend", [None, "nccl", "cpu:gloo,cuda:nccl"])
def test_only_calls_on_gpus_are_replayed_under_nccls_order(backend):
    def job():
        dist.init_process_group(backend)
        dist.all_reduce(torch.ones(1).cuda(dist.get_rank()))
        dist.broadcast(
            torch.ones(1), 0, None if backend and ":" in backend else dist.new_group(backend="gloo")
        )

    posts = run_well(job, 2, virtual_gpus=2).rankle.messages()
    replayed = {(post["op"], post["order"]["backend"]) for post in posts if "order" in post}
    assert replayed == {("all_reduce", "virtual")}


@pytest.mark.parametrize(
    "job",
    [
        lambda _rank: dist.all_reduce(torch.ones(1).cuda()),
        lambda _rank: dist.all_gather_object([None, None], 1),
        lambda _rank: nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda()),
    ],
)
def test_two_ranks_cannot_share_a_gpu(job):
    assert "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 0" in failures_of(job)


def test_a_rank_may_choose_its_gpu_by_the_environment():
    def job(rank):
        os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
        assert torch.cuda.device_count() == 1
        dist.all_reduce(torch.ones(1).cuda())

    assert failures_of(job) == ""


@pytest.mark.skipif(not is_at_least(2, 8), reason="an earlier mesh chooses none")
def test_a_mesh_chooses_the_gpu_although_a_seed_and_a_device_id_came_first():
    def job():
        rank = int(os.environ["RANK"])
        dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
        torch.manual_seed(0)
        dist.init_device_mesh("cuda", (2,))
        return torch.cuda.current_device()

    assert on_gpus(job, 2) == [0, 1]


def test_messages_ignore_their_tags_and_works_behave_as_nccls():
    def job():
        dist.init_process_group("nccl")
        rank = dist.get_rank()
        first, second = torch.tensor([[1.0], [2.0]]).cuda(rank) * (1 - rank)
        if rank == 0:
            dist.isend(first, 1, tag=1), dist.isend(second, 1, tag=2)
            torch.cuda.synchronize()
        else:
            for work in [dist.irecv(first, 0, tag=2), dist.irecv(second, 0, tag=1)] * 2:
                work.wait()
        stacked = torch.empty(2, 1, device=rank)
        dist.all_gather_into_tensor(stacked, first, async_op=True)
        dist.all_reduce(second)
        return stacked.tolist(), second.item()

    outcome = run_well(job, 2, virtual_gpus=2)
    assert outcome.results == [([[1.0], [1.0]], 4.0)] * 2
    assert not [message for message in outcome.rankle.messages() if message["is"] == "early_use"]


def test_a_fault_of_the_emulation_is_told_as_one():
    def job(_rank):
        torch.cuda.set_rng_state(torch.zeros(3, dtype=torch.uint8))

    assert failures_of(job).startswith("BeyondVirtualGpus: they failed with")
    assert failures_of(lambda _rank: torch.ones(1).cuda()[5]).startswith("IndexError")


def test_a_limit_is_told_from_behind_another_exception_and_from_a_thread():
    def wrapped(_rank):
        try:
            torch.cuda.CUDAGraph()
        except RuntimeError as error:
            raise ValueError("no model") from error

    def in_thread(_rank):
        thread = threading.Thread(target=torch.cuda.CUDAGraph)
        thread.start()
        thread.join()

    def missing(_rank):
        return torch.cuda.get_device_properties(0).L2_cache_size

    for job in wrapped, in_thread, missing:
        assert failures_of(job).startswith("BeyondVirtualGpus"), job


def test_nccl_takes_no_tensor_with_gaps():
    assert "contiguous" in failures_of(lambda r: dist.all_reduce(torch.ones(2, 2).cuda(r)[:, 0]))


def test_what_nccl_allows_and_gloo_does_not():
    def job():
        dist.init_process_group("nccl")
        torch.cuda.set_device(rank := dist.get_rank())
        count, own = torch.tensor(2 + 4 * rank).cuda(), torch.ones(4).cuda()
        dist.all_reduce(count, dist.ReduceOp.AVG)
        dist.reduce(own, 0)
        parts = [torch.zeros(1).cuda() for _ in "01"]
        dist.all_gather(parts, own[0])
        sent, got = torch.arange(4.0).view(2, 2).cuda().T, torch.zeros(2, 2).cuda().T
        batch = [dist.P2POp(dist.isend, sent, 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]
        dist.batch_isend_irecv(batch)[0].wait()
        return count.item(), own.sum().item(), torch.cat(parts).tolist(), got.equal(sent)

    outcome = run_well(job, 2, virtual_gpus=2)
    assert outcome.results == [(4, 8.0, [2.0, 1.0], True), (4, 4.0, [2.0, 1.0], True)]
    assert not outcome.rankle.messages("early_use")


def test_autocast_follows_cudas_lists():
    def job():
        wide, half = torch.ones(2, 2).cuda(), torch.ones(2, 2).cuda().half()
        with torch.autocast("cuda"):
            results = half[0].dot(wide[0]), wide.mv(half[0]), half.exp(), nn.LSTM(2, 2).cuda()(wide)
            return [str(result.dtype) for result in results[:3]]

    assert on_gpus(job) == [["torch.float32", "torch.float16", "torch.float32"]]


def test_an_optimizers_state_must_move_with_its_parameters():
    def job():
        model = nn.Linear(2, 2)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        model.cuda()
        with pytest.raises(RuntimeError, match="two devices"):
            optimizer.step()

    on_gpus(job)


def test_momentum_is_made_on_its_parameters_gpu():
    def job():
        model = nn.Linear(2, 2).cuda(1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        model(torch.ones(2).cuda(1)).sum().backward()
        optimizer.step()
        return str(optimizer.state[model.bias]["momentum_buffer"].device)

    assert on_gpus(job) == ["cuda:1"]


def test_offloaded_activations_leave_the_gpu():
    def job():
        x = torch.ones(1 << 16, device="cuda", requires_grad=True)
        with torch.autograd.graph.save_on_cpu():
            loss = x.exp().exp().exp().exp().sum()
        used = torch.cuda.memory_allocated()
        loss.backward()
        return used

    assert on_gpus(job) == [(1 << 18) + 512]


def test_a_custom_operator_sees_its_tensors_on_the_gpu():
    def job():
        @torch.library.custom_op("test::index", mutates_args=(), schema="(Tensor x) -> Tensor")
        def index(x):
            return x * x.get_device()

        return index(torch.ones(1).cuda(1)).item()

    assert on_gpus(job) == [1.0]

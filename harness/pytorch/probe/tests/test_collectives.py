"""The ledger of operations, on whichever PyTorch runs these tests."""

import os
import time

import pytest
import torch
import torch.distributed as dist
from forks import run_unchanged, run_well
from rankle_probe import internals
from rankle_probe.checks.collectives import OPERATORS
from training import join


def test_every_reduction_is_named():
    names = ["sum", "product", "min", "max", "band", "bor", "bxor"]

    def job():
        join()
        for name in names:
            reduction = getattr(dist.ReduceOp, name.upper())
            dist.all_reduce(torch.ones(2, dtype=torch.int32), reduction)
            dist.reduce(torch.ones(2, dtype=torch.int32), dst=0, op=reduction)

    posts = run_well(job).rankle.operations()
    expected = [(op, name) for name in names for op in ("all_reduce", "reduce")]
    assert [(post["op"], post["reduction"]) for post in posts] == expected


def test_the_reductions_are_in_the_order_of_pytorchs():
    members = dist.ReduceOp.RedOpType.__members__
    numbers = [int(members[name.upper()]) for name in internals.REDUCTIONS]
    assert numbers == list(range(len(numbers)))


def test_each_operation_has_its_signature_and_its_result():
    def job():
        rank = join()
        own, pair = torch.full([3], rank + 1.0), [torch.zeros(3), torch.zeros(3)]
        whole, swapped, number = torch.zeros(6), torch.zeros(6), torch.tensor([[rank]])
        dist.broadcast(number, 1)
        dist.all_gather(pair, own)
        dist.all_gather_into_tensor(whole, own)
        dist.gather(own, pair if rank == 0 else None, 0)
        dist.scatter(own, pair[::-1] if rank == 1 else None, 1)
        dist.all_to_all_single(swapped, whole)
        (dist.recv if rank else dist.send)(own, 1 - rank)
        dist.barrier()
        return [tensor.tolist() for tensor in (own, *pair, whole, swapped, number)]

    rankle = run_unchanged(job, 2).rankle
    fields = "op", "dtype", "shape", "peer"
    assert [tuple(map(post.get, fields)) for post in rankle.operations()] == [
        ("broadcast", "i64", [1, 1], 1),
        ("all_gather", "f32", [3], None),
        ("all_gather", "f32", [3], None),
        ("gather", "f32", [3], 0),
        ("scatter", "f32", [3], 1),
        ("all_to_all", "f32", [6], None),
        ("send", "f32", [3], 1),
        ("barrier", None, None, None),
    ]
    assert rankle.messages("gap") == []


def test_a_receive_from_anyone_is_posted_again_with_its_source():
    def job():
        return dist.send(torch.ones(1), 0) if join() else dist.recv(torch.ones(1))

    first, second = run_unchanged(job, 2).rankle.operations()
    assert first["from_anyone"]
    assert (second["op"], second["peer"], second["sequence"]) == ("receive", 1, 0)


def test_a_post_tells_its_batch_its_tag_and_the_waits_before_it():
    def job():
        peer = 1 - join()
        for _ in range(2):
            messages = [dist.P2POp(op, torch.ones(3), peer) for op in (dist.isend, dist.irecv)]
            for work in dist.batch_isend_irecv(messages):
                work.wait()
        (dist.send if peer else dist.recv)(torch.ones(1), peer, tag=7)
        dist.monitored_barrier()

    *posts, last = run_well(job, 2).rankle.operations()
    tickets, orders = [post["ticket"] for post in posts], [post["order"] for post in posts]
    assert {order["backend"] for order in orders} == {"gloo"}
    assert [order.get("batch") for order in orders] == [1, 1, 2, 2, None]
    assert [order.get("bytes") for order in orders] == [12, None, 12, None, 4]
    assert [order.get("waited") for order in orders] == [
        None,
        None,
        tickets[:2],
        None,
        tickets[2:4],
    ]
    assert (orders[4]["tag"], orders[4]["untagged_group"]) == (7, posts[0]["group"])
    assert "order" not in last


@pytest.mark.parametrize("has_device_id", [False, True])
def test_on_virtual_gpus_only_nccls_calls_are_replayed(has_device_id):
    def job():
        device = torch.device("cuda", int(os.environ["RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device if has_device_id else None)
        for group in None, dist.new_group():
            dist.all_reduce(torch.ones(1, device="cuda"), group=group)
        dist.all_reduce(torch.ones(1), group=dist.new_group(backend="gloo"))

    *posts, on_gloo = run_well(job, 2, virtual_gpus=2).rankle.operations()
    is_eager = internals.is_at_least(2, 8 if has_device_id else 15)
    orders = [(post["order"]["backend"], "is_eager" in post["order"]) for post in posts]
    assert orders == [("virtual", is_eager)] * 2
    assert "order" not in on_gloo


def test_a_long_wait_is_told_with_its_line(tmp_path):
    def answer(message):
        if message["is"] == "wait" and message["ticket"] > 1:
            (tmp_path / "told").touch()

    def job():
        if join() == 1:
            while not (tmp_path / "told").exists():
                time.sleep(0.01)
        dist.all_reduce(torch.ones(1))

    rankle = run_well(job, 2, answer=answer).rankle
    (post,) = rankle.operations()
    assert post["ticket"] in [wait["ticket"] for wait in rankle.messages("wait", rank=0)]
    assert post["at"].endswith(f"test_collectives.py:{job.__code__.co_firstlineno + 4}")


def test_an_unknown_operator_is_left_out_once_it_is_called():
    libraries = []

    def add_operator():
        libraries.append(torch.library.Library("c10d", "FRAGMENT"))
        group = "__torch__.torch.classes.c10d.ProcessGroup"
        libraries[0].define(f"shuffle_(Tensor tensor, {group} process_group) -> Tensor")
        libraries[0].impl("shuffle_", lambda tensor, _group: tensor + 1, "CPU")

    def job(calls_it=True):
        join()
        tensor = torch.ones(1)
        if calls_it:
            tensor = torch.ops.c10d.shuffle_(tensor, dist.group.WORLD.boxed())
        dist.all_reduce(tensor)
        return tensor.item()

    outcome = run_well(job, prepare=add_operator)
    assert outcome.results == [2]
    assert [post["op"] for post in outcome.rankle.operations()] == ["all_reduce"]
    (gap,) = outcome.rankle.messages("gap")
    assert (gap["checks"], gap["extent"]) == (["collectives"], "part")
    assert "shuffle_" in gap["reason"]
    assert run_well(lambda: job(False), prepare=add_operator).rankle.messages("gap") == []


def test_this_pytorch_has_no_operator_that_the_probe_does_not_know():
    arguments = {op: internals.argument_names("c10d", op) for op in internals.operators_of("c10d")}
    assert "allreduce_" in arguments
    for operator, names in arguments.items():
        if "process_group" in names:
            assert operator in OPERATORS
            assert OPERATORS[operator][2] in ["", *names]

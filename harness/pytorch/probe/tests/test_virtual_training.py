"""Correct programs give the same results on virtual GPUs as on the CPU, and lose no check."""

import copy
import io

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from forks import run_well
from rankle_probe.internals import is_at_least
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

NEEDS_2_6 = pytest.mark.skipif(not is_at_least(2, 6), reason="its public form is of PyTorch 2.6")


def join():
    """As a CUDA script does, but that it falls back to the CPU."""
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    if torch.cuda.is_available():
        torch.cuda.set_device(dist.get_rank())
    torch.manual_seed(0)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def on_both(job, size=2):
    on_gpus = run_well(job, size, virtual_gpus=size)
    assert not [m for m in on_gpus.rankle.messages() if m.get("extent") == "lost"]
    assert not [m for m in on_gpus.rankle.messages() if m["is"] == "early_use"]
    return on_gpus.results, run_well(job, size, probed=False).results


def assert_same(job, size=2):
    on_gpus, on_cpu = on_both(job, size)
    assert on_gpus == on_cpu


def layers():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8), nn.LayerNorm(8))


def train(model, device, optimizer=None, clip=None, seed=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), foreach=False)
    rows = torch.Generator().manual_seed(dist.get_rank() if seed is None else seed)
    losses = []
    for _ in range(3):
        x = torch.randn(4, 6, 8, generator=rows).to(device, non_blocking=True)
        loss = F.mse_loss(model(x).float(), x)
        assert loss.device.type == device.type
        loss.backward()
        if clip:
            clip()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gradient_as_bucket_view": True},
        {"find_unused_parameters": True},
        {"static_graph": True},
    ],
)
def test_ddp(options):
    def job():
        device = join()
        ids = [dist.get_rank()] if device.type == "cuda" else None
        model = DistributedDataParallel(layers().to(device), device_ids=ids, **options)
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        return train(
            model, device, optimizer, lambda: nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        )

    assert_same(job)


@pytest.mark.parametrize("name", ["halves", "power"])
def test_communication_hooks(name):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

    def job():
        device = join()
        model = DistributedDataParallel(layers().to(device))
        if name == "power":
            state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=1)
            model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        else:
            model.register_comm_hook(None, default_hooks.fp16_compress_hook)
        return train(model, device)

    assert_same(job)


def test_zero_and_a_fused_optimizer():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def job():
        device = join()
        model = DistributedDataParallel(layers().to(device))
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, fused=True)
        losses = train(model, device, optimizer)
        optimizer.consolidate_state_dict()
        return losses

    assert_same(job)


def test_sync_batchnorm_is_batchnorm_of_the_whole_batch():
    def job():
        device = join()
        x, y = torch.randn(2, 10, 3, 4, dtype=torch.float64)
        norm = nn.SyncBatchNorm if device.type == "cuda" else nn.BatchNorm1d
        model = nn.Sequential(nn.Conv1d(3, 3, 1), norm(3), nn.Tanh()).to(device, torch.float64)
        own = [slice(3), slice(3, 10)][dist.get_rank()] if device.type == "cuda" else slice(10)
        (model(x[own].to(device)) * y[own].to(device)).sum().backward()
        grads = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
        if device.type == "cuda":
            dist.all_reduce(grads)
        return [*grads.tolist(), *model[1].running_mean.tolist(), *model[1].running_var.tolist()]

    on_gpus, on_cpu = on_both(job)
    assert on_gpus[0] == pytest.approx(on_cpu[0], abs=1e-12)


def test_data_parallel_is_the_model_on_the_whole_batch():
    def job():
        torch.manual_seed(0)
        model, x = layers().double(), torch.randn(7, 8, dtype=torch.float64)
        if torch.cuda.is_available():
            model, x = nn.DataParallel(model.cuda()), x.cuda()
        model(x).exp().sum().backward()
        assert {parameter.grad.device for parameter in model.parameters()} == {x.device}
        return torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).tolist()

    on_gpus = run_well(job, virtual_gpus=3).results[0]
    assert on_gpus == pytest.approx(run_well(job, probed=False).results[0], abs=1e-12)


@pytest.mark.parametrize("options", ["flat", "original", "offloaded"])
def test_fsdp1_is_ddp(options):
    from torch.distributed import fsdp

    def job():
        device = join()
        if device.type == "cpu":
            return train(DistributedDataParallel(layers()), device)
        model = fsdp.FullyShardedDataParallel(
            layers(),
            auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([nn.Linear]),
            device_id=torch.cuda.current_device(),
            sync_module_states=True,
            use_orig_params=options == "original",
            cpu_offload=fsdp.CPUOffload(options == "offloaded"),
        )
        losses = train(model, device, clip=lambda: model.clip_grad_norm_(1e9))
        assert model.state_dict()["0.weight"].shape == (16, 8)
        return losses

    on_gpus, on_cpu = on_both(job)
    assert on_gpus[1] == pytest.approx(on_cpu[1], rel=1e-5)


@NEEDS_2_6
@pytest.mark.parametrize("options", ["plain", "halves", "offloaded"])
def test_fsdp2_with_a_checkpoint(options):
    import torch.distributed.checkpoint as checkpoints
    from torch.distributed import fsdp

    def job():
        device, model = join(), layers()
        policies = {"mesh": init_device_mesh(device.type, (2,))}
        if options == "halves":
            policies["mp_policy"] = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        if options == "offloaded" and device.type == "cuda":
            policies["offload_policy"] = fsdp.CPUOffloadPolicy()
        for module in model[0], model[2], model:
            fsdp.fully_shard(module, **policies)
        losses = train(model, device)
        checkpoints.save(model.state_dict(), checkpoint_id=device.type)
        checkpoints.load(model.state_dict(), checkpoint_id=device.type)
        return losses + train(model, device)

    assert_same(job)


@NEEDS_2_6
def test_a_sharded_model_is_initialized_with_distinct_shards_and_equal_copies():
    from torch.distributed.fsdp import fully_shard

    def job():
        join()
        torch.manual_seed(7)
        with torch.device("meta"):
            model = nn.Linear(8, 8)
        fully_shard(model, mesh=init_device_mesh("cuda", (2, 2), mesh_dim_names=("copy", "shard")))
        model.to_empty(device="cuda").reset_parameters()
        assert model.weight.device == torch.device("cuda", dist.get_rank())
        return model.weight.to_local().tolist()

    shards = run_well(job, 4, virtual_gpus=4).results
    assert shards[0] == shards[2] != shards[1] == shards[3]


@NEEDS_2_6
@pytest.mark.parametrize("splits_sequences", [False, True])
def test_tensor_and_sequence_parallelism(splits_sequences):
    from torch.distributed.tensor import Replicate, Shard, parallel

    def job():
        device = join()
        model = layers().to(device)
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        if splits_sequences:
            plan = {
                "0": parallel.ColwiseParallel(input_layouts=Shard(1)),
                "2": parallel.RowwiseParallel(output_layouts=Shard(1)),
                "3": parallel.SequenceParallel(use_local_output=True),
            }
        mesh = init_device_mesh(device.type, (2,))
        parallel.parallelize_module(model, mesh, plan)
        losses = train(model, device, seed=None if splits_sequences else 0)
        return losses, model[0].weight.redistribute(mesh, [Replicate()]).to_local().tolist()

    assert_same(job)


@NEEDS_2_6
def test_attention_on_sharded_heads_is_that_on_all():
    from torch.distributed.tensor import Shard, distribute_tensor

    def job():
        device = join()
        x = torch.randn(2, 4, 3, 8).to(device)
        if device.type == "cuda":
            x = distribute_tensor(x, init_device_mesh("cuda", (2,)), [Shard(1)])
        y = F.scaled_dot_product_attention(x.requires_grad_(), x, x, is_causal=True)
        y.square().sum().backward()
        assert y.device.type == device.type
        return (x.grad.full_tensor() if device.type == "cuda" else x.grad).flatten().tolist()

    on_gpus, on_cpu = on_both(job)
    assert on_gpus[1] == pytest.approx(on_cpu[1], abs=1e-5)


@NEEDS_2_6
@pytest.mark.parametrize("name", ["ScheduleGPipe", "Schedule1F1B"])
def test_a_pipeline(name):
    from torch.distributed import pipelining

    def job():
        device, rank = join(), dist.get_rank()
        part = layers()[2 * rank : 2 * rank + 2].to(device)
        stage = pipelining.PipelineStage(part, rank, 2, next(part.parameters()).device)
        schedule = getattr(pipelining, name)(stage, 4, loss_fn=F.mse_loss)
        x = torch.randn(8, 8).to(device)
        schedule.step(target=x) if rank else schedule.step(x)
        return [parameter.grad.tolist() for parameter in part.parameters()]

    assert_same(job)


def test_a_loader_attention_packed_sequences_and_sparse_gradients():
    def job():
        device = join()
        table = nn.Embedding(10, 8, sparse=True)
        attention = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        model = nn.ModuleList([table, attention, nn.LSTM(8, 8, batch_first=True)]).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        data = TensorDataset(torch.randint(10, (8, 5)), torch.tensor([5, 3, 4, 2] * 2))
        for tokens, lengths in DataLoader(data, 4, num_workers=1, pin_memory=device.type == "cuda"):
            hidden = attention(table(tokens.to(device)))
            packed = nn.utils.rnn.pack_padded_sequence(hidden, lengths, True, enforce_sorted=False)
            output, _ = nn.utils.rnn.pad_packed_sequence(model[2](packed)[0], batch_first=True)
            output[torch.arange(4), lengths - 1].sum().backward()
            optimizer.step()
        saved = io.BytesIO()
        torch.save(copy.deepcopy(model).state_dict(), saved)
        loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
        return (loaded["0.weight"] + table.weight).tolist()

    assert_same(job, 1)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_what_torchscript_returns_is_with_its_arguments():
    def job():
        x = torch.jit.trace(nn.Tanh(), torch.ones(1))(torch.ones(2).cuda(1))
        return str((x + torch.ones(2, device=x.device)).device)

    assert run_well(job, virtual_gpus=2).results == ["cuda:1"]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_recomputed_activations_drop_the_same_elements(is_reentrant):
    def job():
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8)).cuda(1)
        grads = []
        for run in model, lambda x: checkpoint(model, x, use_reentrant=is_reentrant):
            torch.manual_seed(0)
            x = torch.ones(4, 8, device="cuda:1", requires_grad=True)
            with torch.autocast("cuda", torch.bfloat16):
                loss = run(x).square().sum()
            loss.backward()
            grads.append(x.grad.tolist())
        return grads

    plain, recomputed = run_well(job, virtual_gpus=2).results[0]
    assert plain == recomputed and plain[0] != plain[1]


def test_a_scaler_skips_the_steps_that_overflow():
    def job():
        model = nn.Linear(8, 8).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        scaler, has_moved = torch.amp.GradScaler("cuda", init_scale=2.0**16), []
        for _ in range(3):
            before = model.bias.detach().clone()
            with torch.autocast("cuda"):
                y = model(torch.ones(1, 8).cuda())
                assert (y.dtype, y.softmax(1).dtype) == (torch.float16, torch.float32)
                assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
            optimizer.zero_grad()
            scaler.scale(y.float().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            has_moved.append(not before.equal(model.bias))
        return has_moved, scaler.get_scale()

    # The largest float16 is just below 2**16.
    assert run_well(job, virtual_gpus=1).results[0] == ([False, True, True], 2.0**15)

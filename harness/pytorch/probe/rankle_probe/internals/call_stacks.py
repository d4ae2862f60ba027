"""What a stack of PyTorch's own frames says about a call."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Sequence
from types import FrameType

import torch

# By the end of a file's path and a function's name, or "" for any function of the files there.
CALLS_OF = {
    ("nn/parallel/distributed.py", "__init__"): "DDP's first broadcast of parameters and buffers",
    ("nn/parallel/distributed.py", "_sync_buffers"): "DDP's broadcast of buffers",
    ("nn/parallel/distributed.py", "_sync_module_buffers"): "DDP's broadcast of buffers",
    ("nn/parallel/distributed.py", "_pre_forward"): "DDP's rebuilding of buckets",
    ("nn/parallel/distributed.py", "_check_global_requires_backward_grad_sync"): "DDP's Join",
    ("distributed/utils.py", "_verify_param_shape_across_processes"): "DDP's check of shapes",
    ("fsdp/_init_utils.py", ""): "FSDP's first broadcast of parameters and buffers",
    ("/ddp_comm_hooks/", ""): "DDP's bucket of gradients",
    ("algorithms/join.py", ""): "DDP's Join",
    ("nn/modules/_functions.py", ""): "SyncBatchNorm's statistics",
    ("optim/zero_redundancy_optimizer.py", ""): "ZeroRedundancyOptimizer's exchange of shards",
    ("_fsdp_collectives.py", "foreach_all_gather"): "FSDP's gather",
    ("_fsdp_collectives.py", "foreach_reduce"): "FSDP's reduction of the gradients",
    ("fsdp/_flat_param.py", "_all_gather_flat_param"): "FSDP's gather",
    ("fsdp/_runtime_utils.py", "_reduce_grad"): "FSDP's reduction of the gradients",
    ("fsdp/_runtime_utils.py", "_reduce_grad_no_shard"): "FSDP's reduction of the gradients",
    ("fsdp/_exec_order_utils.py", ""): "FSDP's check of the order of modules",
    ("tensor/_redistribute.py", ""): "a DTensor's redistribution",
    ("api.py", "distribute_tensor"): "the distribution of a DTensor",
    ("/pipelining/", ""): "a pipeline's message",
    **{
        ("distributed_c10d.py", name): name
        for name in (
            *("all_gather_object", "gather_object", "scatter_object_list"),
            *("broadcast_object_list", "send_object_list", "recv_object_list"),
        )
    },
}


CALLS_FOR = {
    ("api.py", "full_tensor"): "full_tensor",
    ("nn/modules/module.py", "state_dict"): "a state dict",
    ("nn/modules/module.py", "load_state_dict"): "a state dict",
    ("distributed/checkpoint/state_dict.py", ""): "a state dict",
    ("distributed/_state_dict_utils.py", ""): "a state dict",
    ("fsdp/_optim_utils.py", ""): "an optimizer's state dict",
    ("zero_redundancy_optimizer.py", "consolidate_state_dict"): "an optimizer's state dict",
    ("checkpoint/state_dict_saver.py", ""): "saving a checkpoint",
    ("checkpoint/state_dict_loader.py", ""): "loading a checkpoint",
    ("nn/utils/clip_grad.py", ""): "clipping gradients",
    ("fully_sharded_data_parallel.py", "clip_grad_norm_"): "clipping gradients",
}


# The Python beneath a call that C++ makes during backward.
BACKWARD = "_engine_run_backward"


# What lies between the program's call of torch.distributed and the operator.
PLUMBING = ("distributed/distributed_c10d.py", "distributed/c10d_logger.py", "torch/overrides.py")


# These only pass a call on.
WRAPPERS = (
    *("torch/_ops.py", "torch/_compile.py", "_dynamo/eval_frame.py"),
    *("/typing_extensions.py", "/warnings.py", "torch/utils/_device.py"),
)


def is_method_call(names: Sequence[str]) -> bool:
    """Whether code with these names calls a ProcessGroup's method, and so gets its Work."""
    method = "_?(all_?reduce|all_?gather|all_?to_?all|reduce|broadcast|gather|scatter|send|recv)"
    return "_broadcast_coalesced" not in names and any(re.match(method, name) for name in names)


def is_step_incidental() -> bool:
    """ZeRO's optimizer calls another's, and a checkpoint has an optimizer step to create its state.

    A counter would go wrong when a step raises.
    """
    file, steps = torch.optim.Optimizer.__init__.__code__.co_filename, 0
    frame: FrameType | None = sys._getframe()
    while frame:
        code, frame = frame.f_code, frame.f_back
        if code.co_name == "_init_optim_state":
            return True
        steps += code.co_name == "wrapper" and code.co_filename == file
    return steps > 1


def is_inferring_pipeline_shapes() -> bool:
    """Before its first step, a pipeline stage runs forward and backward on uninitialised memory."""
    if "torch.distributed.pipelining" not in sys.modules:
        return False
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(c.co_name.endswith("_inference") and "pipelining" in c.co_filename for c in codes)

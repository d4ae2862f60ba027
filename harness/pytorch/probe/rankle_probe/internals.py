"""Every private name of PyTorch that the probe uses, and what differs between its versions.

Each is looked up when it is used. So a version that has dropped one loses only the check that
needs it.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import multiprocessing
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.distributed as dist

from .guard import Call, Guard
from .imports import after_import

if TYPE_CHECKING:
    Function = Callable[..., Any]

# In the order of c10d's enumeration.
REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")


def is_at_least(major: int, minor: int) -> bool:
    return tuple(map(int, str(torch.__version__).split(".")[:2])) >= (major, minor)


def uncompiled(function: Function) -> Function:
    """Keeps torch.compile out of a function, and does not import the compiler to do so."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def choose(*arguments: Any, **named: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments, **named)

    return choose


# The dispatcher


def outside_modes(function: Function) -> Function:
    """Hides a function's operations from the program's dispatch modes.

    Selective checkpointing would otherwise replay their results as the program's own.
    """

    def hidden(*arguments: Any) -> Any:
        if torch._C._len_torch_dispatch_stack() == 0:
            return function(*arguments)
        with torch.utils._python_dispatch._disable_current_modes():
            return function(*arguments)

    return hidden


def operators_of(namespace: str) -> list[str]:
    qualified = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    return [name for prefix, _, name in qualified if prefix == namespace]


def argument_names(namespace: str, operator: str) -> list[str]:
    name, _, overload = operator.partition(".")
    schema = torch._C._get_schema(f"{namespace}::{name}", overload)
    return [argument.name for argument in schema.arguments]


def observe_operator(library: Any, operator: str, guard: Guard, **hooks: Function) -> None:
    """As Guard.observe, for calls from C++ too. It lasts as long as the library does."""
    name, _, overload = operator.partition(".")
    target = getattr(getattr(getattr(torch.ops, library.ns), name), overload or "default")
    select = torch._C.DispatchKey.BackendSelect
    redispatch = target.redispatch
    # The hooks see the dispatcher's keys as a named argument, and the operator's own by position.
    observed = guard.observed(lambda *call, keys: redispatch(keys.remove(select), *call), **hooks)

    def kernel(keys: Any, *arguments: Any) -> Any:
        return observed(*arguments, keys=keys)

    library.impl(operator, uncompiled(kernel), "BackendSelect", with_keyset=True)


def replace_operator(library: Any, operator: str, guard: Guard, replacement: Function) -> None:
    """For an extra run. Where the replacement returns None, the operator itself is called."""
    name, _, overload = operator.partition(".")
    target = getattr(getattr(getattr(torch.ops, library.ns), name), overload or "default")
    select = torch._C.DispatchKey.BackendSelect

    def kernel(keys: Any, *arguments: Any, **named: Any) -> Any:
        with torch._C.DisableTorchFunction():
            result = guard.run(functools.partial(replacement, **named), *arguments)
            if result is None:
                result = target.redispatch(keys.remove(select), *arguments, **named)
        return result

    library.impl(operator, kernel, "BackendSelect", with_keyset=True)


# Process groups


def unbox_group(boxed: Any) -> Any:
    return dist.ProcessGroup.unbox(boxed)


def unbox_work(boxed: Any) -> Any:
    return dist.Work.unbox(boxed)


def members_of(group: Any) -> tuple[int, ...] | None:
    """Global ranks. None for a group that was made by hand."""
    ranks = dist.distributed_c10d._world.pg_group_ranks.get(group)
    return None if ranks is None else tuple(ranks)


def source_of(work: Any) -> int:
    """Of a finished receive, as a rank of its group."""
    return int(work._source_rank())


def reduction_of(boxed: Any) -> str:
    """Empty if it cannot be told."""
    if hasattr(boxed, "op"):
        return REDUCTIONS[boxed.op()]
    # Before 2.10 the boxed form hides it. A call from Python has it among the caller's options.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals is vars(dist.distributed_c10d):
            reduction = getattr(frame.f_locals.get("opts"), "reduceOp", None)
            return "" if reduction is None else REDUCTIONS[int(reduction.op)]
    return ""


class NewGroup(NamedTuple):
    rank: int | None  # within the group; None on a rank that is no member
    size: int
    members: Sequence[int]  # empty for the default group
    name: str
    store: Any


def observe_new_groups(guard: Guard, **hooks: Function) -> None:
    """Around the making of each process group. `new_group_of` reads the call."""
    guard.observe(dist.distributed_c10d, "_new_process_group_helper", **hooks)


def new_group_of(call: Call) -> NewGroup:
    return NewGroup(
        rank=call.argument(1, "group_rank"),
        size=call.argument(0, "group_size"),
        members=call.argument(2, "global_ranks_in_group"),
        name=call.argument(5, "group_name"),
        store=call.argument(4, "store"),
    )


def number_of_new_group(call: Call) -> int | None:
    """Its place among the calls that every rank must make alike. None for any other call.

    A group with local synchronization is named by a hash. One with a tag is PyTorch's own doing.
    """
    name = str(new_group_of(call).name)
    return int(name) if name.isdigit() and len(name) < 16 and not call.named.get("pg_tag") else None


class Rendezvous(NamedTuple):
    port: int
    rank: int
    size: int


def rendezvous_module() -> Any:
    return sys.modules["torch.distributed.rendezvous"]  # a function has its name in the package


def observe_rendezvous(guard: Guard, **hooks: Function) -> None:
    """Around the making of the store at which ranks meet. `rendezvous_of` reads the call."""
    guard.observe(rendezvous_module(), "_create_c10d_store", **hooks)


def rendezvous_of(call: Call) -> Rendezvous:
    return Rendezvous(
        call.argument(1, "port"), call.argument(2, "rank"), call.argument(3, "world_size")
    )


def choose_store_listeners(guard: Guard, listener_for: Callable[[int], int | None]) -> None:
    """Has a rendezvous serve on the bound socket that `listener_for` gives for its port."""

    def hand_over(call: Call) -> None:
        if call.argument(3, "is_master") and call.named.get("master_listen_fd") is None:
            listener = listener_for(call.argument(1, "port"))
            if listener is not None:
                call.named["master_listen_fd"] = listener
                if not is_at_least(2, 8):  # whose libuv server refuses such a socket
                    call.named["use_libuv"] = False

    module = rendezvous_module()
    module.TCPStore = guard.observed(functools.partial(module.TCPStore), before=hand_over)


# Process groups: what a call is for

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


def fsdp2_names(variables: Any) -> list[str]:
    """Of the parameters of a gather or a reduction, given the variables of its function."""
    parameters = variables.get("fsdp_params", ())
    return [name for p in parameters if (name := getattr(p, "_param_fqn", None))]


def fsdp1_places(variables: Any) -> list[tuple[Any, str]]:
    """The same for FSDP1: each parameter's module and attribute."""
    flat = getattr(variables.get("handle", variables.get("self")), "flat_param", None)
    return [(info.module, info.param_name) for info in getattr(flat, "_param_infos", ())]


# Process groups: waits, and the uses of buffers


def is_method_call(names: Sequence[str]) -> bool:
    """Whether code with these names calls a ProcessGroup's method, and so gets its Work."""
    method = "_?(all_?reduce|all_?gather|all_?to_?all|reduce|broadcast|gather|scatter|send|recv)"
    return "_broadcast_coalesced" not in names and any(re.match(method, name) for name in names)


def may_be_waited_for_by_tensor() -> bool:
    is_allowed = getattr(
        torch._C._distributed_c10d, "_allow_inflight_collective_as_graph_input", None
    )
    return bool(is_allowed and is_allowed())


def observe_handovers(guard: Guard, hook: Callable[[Any], None]) -> None:
    """`hook(work)` when the program gives a Work to C++, which will wait for it."""
    if hasattr(torch._C._distributed_c10d, "_register_work"):
        guard.observe(
            torch._C._distributed_c10d,
            "_register_work",
            before=lambda c: hook(c.argument(1, "work")),
        )


def future_class() -> Any:
    return torch._C.Future


def observe_collect_all(guard: Guard, **hooks: Function) -> None:
    guard.observe(torch._C, "_collect_all", **hooks)


def observe_backward(guard: Guard, **hooks: Function) -> None:
    guard.observe(torch.autograd, BACKWARD, **hooks)


def observe_waits_for_many(guard: Guard, hook: Callable[[Any], None]) -> None:
    """`hook(futures)` when concurrent.futures' `wait` or `as_completed` has looked at them."""
    owner = importlib.import_module("concurrent.futures._base")._AcquireFutures
    guard.observe(owner, "__exit__", before=lambda call: hook(call.positional[0].futures))


def is_foreign(thread: Any) -> bool:
    """Python has only this stand-in for a thread that C++ has started."""
    return type(thread).__name__ == "_DummyThread"


def is_joining_at_exit(frame: Any) -> bool:
    return (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("threading", "_shutdown")


def storage_key(tensor: torch.Tensor) -> int:
    """The same for all views of one storage, and 0 for a tensor without one."""
    return int(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else 0


def function_modes() -> list[Any]:
    """This thread's, from the bottom."""
    count = torch._C._len_torch_function_stack()
    return [torch._C._get_function_stack_at(index) for index in range(count)]


def set_function_modes(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def around_compiled_code(guard: Guard, enter: Callable[[], Callable[[], None]]) -> None:
    """`enter` runs before each call of what torch.compile has made, and its result after it."""

    def add_hook(call: Call, *_outcome: Any) -> None:
        call.positional[0].enter_exit_hooks.append(enter)

    def observe() -> None:
        context = sys.modules["torch._dynamo.eval_frame"].OptimizeContext
        guard.observe(context, "__init__", after=add_hook)

    after_import("torch._dynamo.eval_frame", lambda: guard.run(observe))


# Modules and optimizers


def is_within_another_step() -> bool:
    """ZeRO's optimizer calls another's. A counter would go wrong when a step raises."""
    wrapper = "wrapper", torch.optim.Optimizer.__init__.__code__.co_filename
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    return [(code.co_name, code.co_filename) for code in codes].count(wrapper) > 1


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


def hook_modules(enter: Function, leave: Function) -> None:
    """Calls `enter(module)` and `leave(module, arguments, named, output)` around eager forwards."""
    modules = torch.nn.modules.module

    def before(module: Any, _arguments: Any) -> None:
        if not torch.compiler.is_compiling():
            enter(module)

    def after(module: Any, arguments: Any, *rest: Any) -> None:
        if not torch.compiler.is_compiling():
            # Without with_kwargs, the named arguments are only in the frame of Module._call_impl.
            named = rest[0] if rest[1:] else sys._getframe(1).f_locals.get("kwargs")
            leave(module, arguments, named, rest[-1])

    register = modules.register_module_forward_hook
    named = {"with_kwargs": True} if "with_kwargs" in inspect.signature(register).parameters else {}
    has_any_hook = getattr(modules, "_has_any_global_hook", None)
    if has_any_hook:  # or torch.compile would warn of ours, and a warning can be an error

        def has_other_hooks() -> bool:
            hooks = [*modules._global_forward_pre_hooks.values()]
            hooks += modules._global_forward_hooks.values()
            hooks += modules._global_backward_pre_hooks.values()
            hooks += modules._global_backward_hooks.values()
            return any(hook is not before and hook is not after for hook in hooks)

        modules._has_any_global_hook = has_other_hooks
    modules.register_module_forward_pre_hook(before)
    register(after, always_call=True, **named)


def is_wrapped_by(parent: torch.nn.Module, child: str) -> bool:
    """Whether this attribute of a wrapper, such as DDP, holds the model that it stands for."""
    if child in ("_fsdp_wrapped_module", "_orig_mod", "_checkpoint_wrapped_module"):
        return True
    return child in ("module", "_forward_module") and len({*parent._modules.values()}) == 1


def own_weights(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """FSDP1 keeps a flat parameter, and shows views of it as plain attributes."""
    weights = {n: p for n, p in module._parameters.items() if p is not None and n != "_flat_param"}
    if "torch.distributed.fsdp" in sys.modules:
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor) and hasattr(value._base, "_param_infos"):
                weights[name] = value
    return weights


FSDP_PACKAGES = "torch.distributed.fsdp", "torch.distributed._composable.fsdp"


def is_flat(tensor: torch.Tensor) -> bool:
    """A flat parameter of FSDP1's, or a piece of one."""
    return hasattr(tensor, "_fsdp_flattened") or hasattr(tensor._base, "_param_infos")


def has_weights(module: torch.nn.Module) -> bool:
    """A model does, and a loss or a metric does not."""
    return any(own_weights(part) for part in module.modules())


def with_uncalled_children(module: torch.nn.Module) -> list[torch.nn.Module]:
    """It, and those of its children whose weights its own `forward` uses."""
    is_attention = isinstance(module, torch.nn.MultiheadAttention)
    return [module, module.out_proj] if is_attention else [module]


def keep_mode_in_backward(mode: Any) -> None:
    """A function mode is set aside while it handles `backward`, and so for all that pass's hooks."""
    run = torch.autograd._engine_run_backward

    def run_in_mode(*arguments: Any, **named: Any) -> Any:
        with mode:
            return run(*arguments, **named)

    torch.autograd._engine_run_backward = run_in_mode


def disable_compiler() -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # read at each torch.compile


def is_batch_norm(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)


# Tensors


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [x for x in torch.utils._pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def float64_norms(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return list(torch._foreach_norm(tensors, 2, dtype=torch.float64))


def is_dtensor(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "_local_tensor") and hasattr(tensor, "placements")


def local_part(tensor: Any) -> torch.Tensor:
    """A DTensor's own elements, without the autograd node of `to_local`. Any other as it is."""
    part: torch.Tensor = tensor._local_tensor if is_dtensor(tensor) else tensor
    return part


def is_flat_shard(tensor: torch.Tensor) -> bool:
    """Whether FSDP1 shows an optimizer only this rank's part of it."""
    return hasattr(tensor, "_fsdp_flattened") or hasattr(tensor, "_param_infos")


def is_flat_view(tensor: torch.Tensor) -> bool:
    """Whether it is a weight as FSDP1 shows it to `forward`."""
    return hasattr(tensor._base, "_param_infos")


def parameters_under(ddp: Any) -> list[torch.Tensor]:
    """Those that it does not ignore. Walking its modules for them takes far longer."""
    return list(ddp._module_parameters)


def own_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that are saved with it. The others are caches."""
    caches = module._non_persistent_buffers_set
    return {n: b for n, b in module._buffers.items() if b is not None and n not in caches}


def is_transforming() -> bool:
    """Under a trace, torch.func or the capture of a CUDA graph, values cannot be read."""
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    is_functional = torch._C._functorch.peek_interpreter_stack() is not None
    return bool(is_capturing or is_functional or torch._C._get_tracing_state())


def is_in_autograd_function() -> bool:
    """Whether the `forward` of a torch.autograd.Function runs. Unlike no_grad, that also switches
    off forward-mode gradients."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def remove_function_mode(mode: Any) -> None:
    """Wherever it is on this thread's stack."""
    modes = [
        torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())
    ]
    for other in reversed(modes):
        if other is not mode:
            torch._C._push_on_torch_function_stack(other)


def has_compiled() -> bool:
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return frames is not None and frames.FRAME_COUNTER > 0


def import_compiler() -> None:
    """The first optimizer would, and it takes a second."""
    __import__("torch._dynamo")


# Data loaders


def concealed(hook: Function) -> Function:
    """From both the compiler and the program's dispatch modes."""
    return uncompiled(outside_modes(hook))


def observe_loaders(guard: Guard, begin: Function, draw: Function, **delivery: Function) -> None:
    """Hooks as for Guard.observe, whose calls have the iterator as `self`.

    `begin` follows the start of a pass over a `loader`, and may come twice. `draw` follows each
    draw from the sampler, which runs ahead of the batches if there are workers. The other hooks
    are around the delivery of a batch.
    """
    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    guard.observe(iterator, "__init__", after=concealed(begin))
    guard.observe(iterator, "_reset", after=concealed(begin))
    guard.observe(iterator, "_next_index", after=concealed(draw))
    guard.observe(iterator, "__next__", **{n: concealed(hook) for n, hook in delivery.items()})


# Values in forward and backward


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is one of the wrappers of torch.func or vmap, which have no memory."""
    functorch = torch._C._functorch
    return bool(
        functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(tensor)
    )


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """Of a DTensor, without communication. Any other tensor is its own."""
    return getattr(tensor, "_local_tensor", tensor)


def arrived(tensor: torch.Tensor) -> torch.Tensor:
    """The plain result of a functional collective, if the program has waited for it."""
    is_result = type(tensor).__name__ == "AsyncCollectiveTensor" and tensor.completed
    return tensor.elem if is_result else tensor


def node_of(tensor: torch.Tensor) -> Any:
    """Autograd's, or None. A view's own is dropped if the view is changed in place."""
    return (tensor if tensor._base is None else tensor._base).grad_fn


def referent_of(reference: Callable[[], torch.Tensor | None] | None) -> torch.Tensor | None:
    """A tensor that only autograd had kept must be told that Python holds it again."""
    tensor = reference() if reference else None
    if tensor is not None and hasattr(tensor, "_fix_weakref"):
        tensor._fix_weakref()
    return tensor


def own_parameters(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that an optimizer could be given, FSDP1's flat one too."""
    return {name: tensor for name, tensor in module._parameters.items() if tensor is not None}


# Python's own


def choose_multiprocessing_folder(folder: str) -> None:
    """For its sockets, in place of a "pymp-" folder that it would make. Children inherit it."""
    process: Any = multiprocessing.current_process()
    process._config.setdefault("tempdir", folder)


# Comparing two runs


def is_dtensor(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "_local_tensor")


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """What this rank holds of a DTensor, on the same memory. Any other tensor is its own."""
    local: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    return local


def is_flattened_by_fsdp(tensor: torch.Tensor) -> bool:
    """Outside `forward`, such a parameter of FSDP1 is only some part of a flat shard."""
    return hasattr(tensor, "_is_flat_param") or hasattr(tensor, "_fsdp_flattened")


def is_fsdp_unit(module: torch.nn.Module) -> bool:
    """Whether FSDP1 gathers its weights only for its own `forward`."""
    return "_fsdp_wrapped_module" in module._modules


def is_inferring_pipeline_shapes() -> bool:
    """Before its first step, a pipeline stage runs forward and backward on uninitialised memory."""
    if "torch.distributed.pipelining" not in sys.modules:
        return False
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(c.co_name.endswith("_inference") and "pipelining" in c.co_filename for c in codes)

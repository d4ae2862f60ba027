"""Every private name of PyTorch that the probe uses, and what differs between its versions.

Each is looked up when it is used. So a version that has dropped one loses only the check that
needs it.
"""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.distributed as dist

from .guard import Call, Guard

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


def destroy_library(library: Any) -> None:
    library._destroy()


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


# Python's own


def choose_multiprocessing_folder(folder: str) -> None:
    """For its sockets, in place of a "pymp-" folder that it would make. Children inherit it."""
    process: Any = multiprocessing.current_process()
    process._config.setdefault("tempdir", folder)

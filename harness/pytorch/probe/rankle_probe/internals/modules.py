"""Modules, their hooks and their tensors."""

from __future__ import annotations

import inspect
import sys
from typing import TYPE_CHECKING, Any

import torch

from .fsdp import is_flat_view

if TYPE_CHECKING:
    from ..guard import Function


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


def own_parameters(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that an optimizer could be given, FSDP1's flat one too."""
    return {name: tensor for name, tensor in module._parameters.items() if tensor is not None}


def own_weights(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that `forward` uses. FSDP1 shows views of its flat parameter as plain attributes."""
    weights = own_parameters(module)
    if "torch.distributed.fsdp" in sys.modules:
        weights.pop("_flat_param", None)
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor) and is_flat_view(value):
                weights[name] = value
    return weights


def own_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that are saved with it. The others are caches."""
    caches = module._non_persistent_buffers_set
    return {n: b for n, b in module._buffers.items() if b is not None and n not in caches}


def has_weights(module: torch.nn.Module) -> bool:
    """A model does, and a loss or a metric does not."""
    return any(own_weights(part) for part in module.modules())


def with_uncalled_children(module: torch.nn.Module) -> list[torch.nn.Module]:
    """It, and those of its children whose weights its own `forward` uses."""
    is_attention = isinstance(module, torch.nn.MultiheadAttention)
    return [module, module.out_proj] if is_attention else [module]


def parameters_under(ddp: Any) -> list[torch.Tensor]:
    """Those that it does not ignore. Walking its modules for them takes far longer."""
    return list(ddp._module_parameters)


def awaits_first_reduction(ddp: Any) -> bool:
    """With a static graph, only a backward pass through DDP's own output starts that."""
    return bool(ddp.static_graph and not ddp._static_graph_delay_allreduce_enqueued)


def is_in_forward_of(ddp: Any) -> bool:
    return type(ddp)._get_active_ddp_module() is ddp


def is_batch_norm(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)

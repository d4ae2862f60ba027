"""Autograd's passes and nodes, and the transforms of torch.func."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..guard import Guard
from .call_stacks import BACKWARD

if TYPE_CHECKING:
    from ..guard import Function


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


def observe_backward(guard: Guard, **hooks: Function) -> None:
    guard.observe(torch.autograd, BACKWARD, **hooks)


def keep_mode_in_backward(mode: Any) -> None:
    """A function mode is set aside while it handles `backward`, and so for that pass's hooks."""
    run = torch.autograd._engine_run_backward

    def run_in_mode(*arguments: Any, **named: Any) -> Any:
        with mode:
            return run(*arguments, **named)

    torch.autograd._engine_run_backward = run_in_mode


def is_in_autograd_function() -> bool:
    """Whether the `forward` of a torch.autograd.Function runs. Unlike no_grad, that also switches
    off forward-mode gradients."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def node_of(tensor: torch.Tensor) -> Any:
    """Autograd's, or None. A view's own is dropped if the view is changed in place."""
    return (tensor if tensor._base is None else tensor._base).grad_fn


def referent_of(reference: Callable[[], torch.Tensor | None] | None) -> torch.Tensor | None:
    """A tensor that only autograd had kept must be told that Python holds it again."""
    tensor = reference() if reference else None
    if tensor is not None and hasattr(tensor, "_fix_weakref"):
        tensor._fix_weakref()
    return tensor


def is_recording() -> bool:
    """Whether a trace or a CUDA graph records operations, so that it would record the probe's."""
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    return bool(is_capturing or torch._C._get_tracing_state())


def is_transforming() -> bool:
    """Values cannot be read then, whether under a recording or under torch.func."""
    return is_recording() or torch._C._functorch.peek_interpreter_stack() is not None


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is one of the wrappers of torch.func or vmap, which have no memory."""
    functorch = torch._C._functorch
    return bool(
        functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(tensor)
    )

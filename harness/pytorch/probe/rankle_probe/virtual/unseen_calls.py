"""The calls that take or give devices, and of which no torch function mode is told."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from .autocast import cuda_autocast_on_the_cpu
from .claims import place_of, put
from .devices import PERHAPS_HOST
from .mode import DeviceMode
from .placement import highest_place


def compile_nothing(model: Any = None, **_options: Any) -> Any:
    """A module still gets its wrapper, which shows in the keys of its state."""
    if model is None:
        return compile_nothing
    return torch.compiler.disable(model) if isinstance(model, torch.nn.Module) else model


def install_wrapper_subclasses() -> None:
    """One that really was on a GPU would abort the process in backward."""
    make = torch.Tensor._make_wrapper_subclass

    def pass_on_wrapper(*positional: Any, **named: Any) -> Any:
        if named.get("device") is not None and torch.device(named["device"]).type == "cuda":
            named["device"] = "cpu"
        return make(*positional, **named)

    torch.Tensor._make_wrapper_subclass = staticmethod(pass_on_wrapper)


def install_scripts(mode: DeviceMode) -> None:
    """What TorchScript returns is taken to be where its arguments are."""

    def placing(call: Callable[..., Any]) -> Callable[..., Any]:
        def pass_on_to_script(*positional: Any, **named: Any) -> Any:
            with torch._C.DisableTorchFunction():
                place = highest_place([*positional, *named.values()], PERHAPS_HOST)
                with cuda_autocast_on_the_cpu() if place.index >= 0 else contextlib.nullcontext():
                    result = call(*positional, **named)
                return put(mode.devices, result, mode.devices.guesses[place.index])

        return pass_on_to_script

    for kind in torch._C.ScriptFunction, torch._C.ScriptMethod:
        kind.__call__ = placing(kind.__call__)


def install_callbacks(mode: DeviceMode) -> None:
    """A future calls back on one of gloo's threads."""

    def entering(attach: Callable[..., Any]) -> Callable[..., Any]:
        def pass_on_callback(future: Any, callback: Callable[..., Any]) -> Any:
            thread = mode.devices.thread
            guess, is_in_backward, current = thread.guess, thread.is_in_backward, thread.current

            def call_back(done: Any) -> Any:
                outer, thread.current = thread.current, current
                try:
                    with mode.guessing(guess, is_in_backward):
                        return mode.entered(callback)(done)
                finally:
                    thread.current = outer

            return attach(future, call_back)

        return pass_on_callback

    for name in "then", "add_done_callback":
        setattr(torch._C.Future, name, entering(getattr(torch._C.Future, name)))


def install_checkpointing() -> None:
    """It compares the devices of saved tensors, which it reads with the mode on and off."""
    checks = torch.utils.checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]

    def describe_on_the_cpu(tensor: torch.Tensor) -> Any:
        with torch._C.DisableTorchFunction():
            return describe(tensor)

    checks["default"] = describe_on_the_cpu


def install_offloading(mode: DeviceMode) -> None:
    """Its hook packs a tensor within the operator, while the mode is set aside."""
    kind = torch.autograd.graph.save_on_cpu
    begin = kind.__init__

    def pass_on_begin(self: Any, *positional: Any, **named: Any) -> None:
        begin(self, *positional, **named)
        pack = mode.entered(self.pack_hook)  # a result has no place yet, and would not be copied
        self.pack_hook = lambda t: pack(t if place_of(t) else t.detach().clone())

    kind.__init__ = pass_on_begin


def install_custom_operators(mode: DeviceMode) -> None:
    """Their Python kernels run within the operator, and may ask where their tensors are."""
    kind = torch._library.custom_ops.CustomOpDef
    register = kind.register_kernel

    def pass_on_kernel(self: Any, device_types: Any, kernel: Any = None) -> Any:
        if kernel is None:
            return functools.partial(pass_on_kernel, self, device_types)
        register(self, device_types, mode.entered(kernel))
        return kernel

    kind.register_kernel = pass_on_kernel


def install_fake_tensors() -> None:
    """One that really was on a GPU would abort the process, as in torch.export."""
    kind = torch._subclasses.fake_tensor.FakeTensorConverter
    convert = kind.from_real_tensor

    def pass_on_real_tensor(*positional: Any, **named: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return convert(*positional, **named)

    kind.from_real_tensor = pass_on_real_tensor


def install_profiler() -> None:
    """For want of CUDA's events, it would print C++'s stack twice for each operator."""
    kind = torch.autograd.profiler.profile
    begin = kind.__init__

    def pass_on_begin(self: Any, *positional: Any, **named: Any) -> None:
        ours = {"use_device": None, "use_cuda": False, "use_cpu": True}
        begin(self, *positional, **{key: ours.get(key, value) for key, value in named.items()})

    kind.__init__ = pass_on_begin


def install_unseen_calls(mode: DeviceMode) -> None:
    torch.compile = compile_nothing
    install_wrapper_subclasses()
    install_scripts(mode)
    install_callbacks(mode)
    install_checkpointing()
    install_custom_operators(mode)
    install_fake_tensors()
    install_profiler()
    install_offloading(mode)

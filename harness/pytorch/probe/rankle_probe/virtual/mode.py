"""The torch function mode that runs each call on the CPU, and gives its result a device."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import internals
from ..function_mode import FunctionMode
from .autocast import autocast_arguments, cuda_autocast_on_the_cpu
from .claims import place_of, put, settle
from .devices import HOST, Devices, Place
from .errors import last_call_of, pass_on, raise_as_a_gpu_would, raise_if_a_limit
from .generators import CpuGenerator, CudaGenerator, DrawLock
from .methods import CPU, Methods, default_device, pinned
from .operations import NOT_AUTOCAST, Operation, operation_of
from .placement import highest_place, place_among, tensors_in

MOST_OPERATIONS = 8192  # a program may make functions without end
is_autocasting = torch._C._is_any_autocast_enabled


def pass_on_operation(
    operation: Operation, function: Any, positional: Any, named: dict[str, Any]
) -> Any:
    try:
        return function(*positional, **named)
    except (RuntimeError, AssertionError) as error:
        if operation.is_builtin:
            raise_if_a_limit(error, operation.name)
        raise


class DeviceMode(FunctionMode):
    def __init__(self, devices: Devices) -> None:
        super().__init__()
        self.devices = devices
        self.draws = DrawLock()
        self.operation_of = functools.lru_cache(MOST_OPERATIONS)(operation_of)
        self.methods = Methods(devices)
        self.special = self.methods.table()
        for function in torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad:
            self.special[function] = functools.partial(pass_on, function)
        self.special[torch.Tensor.__repr__] = self.entered(torch._tensor_str._str)

    def install(self) -> None:
        """A mode belongs to one thread, and is set aside while it handles `backward`."""
        internals.set_function_modes([self, *internals.function_modes()])
        thread: Any = threading.Thread
        thread._bootstrap_inner = self.entered(thread._bootstrap_inner)
        run_backward = self.entered(torch.autograd._engine_run_backward)
        torch.autograd._engine_run_backward = functools.partial(self.backward, run_backward)

    def is_active(self) -> bool:
        return (
            bool(torch._C._is_torch_function_mode_enabled()) and self in internals.function_modes()
        )

    def entered(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, made to see the claimed devices wherever it is called."""

        @functools.wraps(function)
        def pass_on_in_mode(*positional: Any, **named: Any) -> Any:
            is_entered = self in internals.function_modes()
            with torch._C._EnableTorchFunction(), contextlib.nullcontext() if is_entered else self:
                return function(*positional, **named)

        return pass_on_in_mode

    @contextlib.contextmanager
    def guessing(self, place: Place, is_in_backward: bool = True) -> Iterator[None]:
        thread = self.devices.thread
        outer = thread.guess, thread.is_in_backward
        thread.guess, thread.is_in_backward = self.devices.guesses[place.index], is_in_backward
        try:
            yield
        finally:
            thread.guess, thread.is_in_backward = outer

    def backward(self, run: Callable[..., Any], outputs: Any, *rest: Any, **named: Any) -> Any:
        """Autograd makes its tensors in C++. They are taken to be where the loss is."""
        with torch._C.DisableTorchFunction():
            place = highest_place([outputs], self.devices.thread.guess)
        with self.guessing(place):
            try:
                gradients = run(outputs, *rest, **named)
            except RuntimeError as error:
                if last_call_of(error)[1] == "_engine_run_backward":  # and not a hook
                    raise_if_a_limit(error, "backward")
                raise
        inputs = rest[3] if len(rest) > 3 else named.get("inputs")
        with torch._C.DisableTorchFunction():
            for tensor, gradient in zip(inputs or (), gradients or ()):
                own = place_of(tensor) if isinstance(tensor, torch.Tensor) else None
                settle(self.devices, gradient, own or self.devices.guesses[place.index])
        return gradients

    def handle(self, function: Any, positional: Any, named: dict[str, Any]) -> Any:
        if special := self.special.get(function):
            return special(*positional, **named)
        return self.compute(function, positional, named)

    def compute(self, function: Any, positional: Any, named: dict[str, Any]) -> Any:
        operation, devices = self.operation_of(function), self.devices
        if operation.ignores_devices:
            return pass_on_operation(operation, function, positional, named)
        if operation.is_constructor or (named and named.get("device") is not None):
            return self.construct(operation, function, positional, {**named})
        tensors = tensors_in((*positional, *named.values()) if named else positional)
        if named.get("pin_memory"):
            return pinned(self.handle(function, positional, {**named, "pin_memory": False}))
        place = place_among(devices, operation, tensors) if tensors else HOST
        if devices.thread.is_in_backward:
            place = devices.guesses[place.index]
        return put(devices, self.run(operation, place, function, positional, named), place)

    def construct(
        self, operation: Operation, function: Any, positional: Any, named: dict[str, Any]
    ) -> Any:
        device = default_device() if named.get("device") is None else named["device"]
        place = HOST if device is None else self.devices.place_named(device)
        if place is None or not operation.is_builtin:
            return pass_on_operation(operation, function, positional, named)
        is_pinned = named.pop("pin_memory", False)
        if named.get("out") is not None:
            place = place_of(named["out"]) or place
        elif operation.is_fill and place.index >= 0:
            shape = {**named, "device": "meta"}
            shape.pop("generator", None)
            size = pass_on_operation(operation, function, positional, shape).nbytes
            self.devices.memories[place.index].check_room(size)
        result = self.run(operation, place, function, positional, {**named, "device": CPU})
        if operation.name.startswith("sparse_"):  # which keeps the tensors that it was given
            return result if device is None else self.methods.move(result, place)
        return put(self.devices, pinned(result) if is_pinned else result, place)

    def run(
        self, operation: Operation, place: Place, function: Any, positional: Any, named: Any
    ) -> Any:
        autocasts = place.index >= 0 and is_autocasting() and operation.is_builtin
        autocasts = autocasts and operation.name not in NOT_AUTOCAST
        if not autocasts and not operation.draws:
            return pass_on_operation(operation, function, positional, named)
        with contextlib.ExitStack() as stack:
            if autocasts:
                positional = autocast_arguments(operation, positional, named)
                stack.enter_context(cuda_autocast_on_the_cpu())
                if operation.name == "lstm":  # oneDNN has it in halves only on some processors
                    stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
                    torch._C._set_mkldnn_enabled(False)
            if operation.draws:
                self.lend_generators(stack, place, named.get("generator"))
            return pass_on_operation(operation, function, positional, named)

    def lend_generators(self, stack: contextlib.ExitStack, place: Place, given: Any) -> None:
        is_cuda = isinstance(given, CudaGenerator)
        if isinstance(given, CpuGenerator) and place.is_certain and is_cuda != (place.index >= 0):
            raise_as_a_gpu_would(
                RuntimeError(
                    f"Expected a '{place.device.type}' device type for generator but found "
                    f"'{given.device.type}'"
                )
            )
        stack.enter_context(self.draws.lock)
        if place.index >= 0:
            own = self.devices.generators[place.index]
            stack.enter_context(own.drawing_from(torch.default_generator))
        if is_cuda:
            stack.enter_context(given.drawing_from(given))

"""The dispatcher's operators, and the modes that intercept them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..guard import Guard
from .compiler import uncompiled

if TYPE_CHECKING:
    from ..guard import Function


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


def concealed(hook: Function) -> Function:
    """From both the compiler and the program's dispatch modes."""
    return uncompiled(outside_modes(hook))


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
        with torch._C.DisableTorchFunction():  # so that a virtual GPU's tensor shows as the CPU's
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


def zero_argument(library: Any, operator: str, argument: str, applies: Callable[[], bool]) -> None:
    """For an extra run, of an operator that is made of others. Calls from C++ get the 0 too."""
    name, _, overload = operator.partition(".")
    target = getattr(getattr(getattr(torch.ops, library.ns), name), overload or "default")
    index = argument_names(library.ns, operator).index(argument)
    composite = torch._C.DispatchKey.CompositeImplicitAutograd

    def kernel(*arguments: Any, **named: Any) -> Any:
        is_zeroed = index < len(arguments) and arguments[index] > 0 and applies()
        if is_zeroed:
            arguments = (*arguments[:index], 0.0, *arguments[index + 1 :])
        with torch._C.DisableTorchFunction():
            result = target._op_dk(composite, *arguments, **named)
            # The program may change the result in place, and has not bargained for its input.
            return result.clone() if is_zeroed and result is arguments[0] else result

    for key in "AutogradCPU", "AutogradCUDA":
        library.impl(operator, kernel, key)


def function_modes() -> list[Any]:
    """This thread's, from the bottom."""
    count = torch._C._len_torch_function_stack()
    return [torch._C._get_function_stack_at(index) for index in range(count)]


def set_function_modes(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def remove_function_mode(mode: Any) -> None:
    """Wherever it is on this thread's stack."""
    set_function_modes([other for other in function_modes() if other is not mode])

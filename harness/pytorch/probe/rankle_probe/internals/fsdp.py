"""FSDP, in both its versions."""

from __future__ import annotations

from typing import Any

import torch

FSDP_PACKAGES = "torch.distributed.fsdp", "torch.distributed._composable.fsdp"


def is_flat_view(tensor: torch.Tensor) -> bool:
    """Whether it is a weight as FSDP1 shows it to `forward`."""
    return hasattr(tensor._base, "_param_infos")


def is_flat(tensor: torch.Tensor) -> bool:
    """A flat parameter of FSDP1's, or a piece of one. Outside `forward` it is only a shard."""
    return hasattr(tensor, "_fsdp_flattened") or is_flat_view(tensor)


def is_fsdp_unit(module: torch.nn.Module) -> bool:
    """Whether FSDP1 gathers its weights only for its own `forward`."""
    return "_fsdp_wrapped_module" in module._modules


def fsdp2_names(variables: Any) -> list[str]:
    """Of the parameters of a gather or a reduction, given the variables of its function."""
    parameters = variables.get("fsdp_params", ())
    return [name for p in parameters if (name := getattr(p, "_param_fqn", None))]


def fsdp1_places(variables: Any) -> list[tuple[Any, str]]:
    """The same for FSDP1: each parameter's module and attribute."""
    flat = getattr(variables.get("handle", variables.get("self")), "flat_param", None)
    return [(info.module, info.param_name) for info in getattr(flat, "_param_infos", ())]

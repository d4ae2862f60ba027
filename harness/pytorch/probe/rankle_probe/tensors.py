"""Reading tensors without changing them."""

from __future__ import annotations

import array
import math

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from . import internals

BLOCK = 256
SAMPLES = 256  # of one tensor


def is_plain(tensor: torch.Tensor) -> bool:
    """Not a DTensor, nor sparse, nor anything else whose numbers are not simply there."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_ordinary and tensor.layout == torch.strided and not tensor.is_meta


def memory_of(tensor: torch.Tensor) -> tuple[StorageWeakRef, int]:
    """Equal for tensors on the same numbers. An address alone may be handed out again."""
    return StorageWeakRef(tensor.untyped_storage()), tensor.storage_offset()


def as_hex(values: list[float]) -> str:
    """Every bit of each, and NaN too, which JSON lacks."""
    return array.array("d", values).tobytes().hex()


def sample_of(tensor: torch.Tensor, samples: int = SAMPLES) -> torch.Tensor:
    """Elements from all over it. Their places depend only on how many elements it has."""
    count = tensor.numel()
    stride = max(count // samples, 1)
    while count and math.gcd(stride, count) > 1:  # or it would stay in a few columns
        stride += 1
    places = torch.arange(min(count, samples), device=tensor.device) * stride % max(count, 1)
    return tensor.detach().take(places)


def in_blocks(tensor: torch.Tensor) -> torch.Tensor:
    """A smaller tensor with the same norm, since float64 arithmetic first copies its operand."""
    if tensor.numel() < 64 * BLOCK:
        return tensor
    flat = tensor.reshape(-1)
    whole = len(flat) - len(flat) % BLOCK
    dtype = torch.promote_types(flat.dtype, torch.float32)
    blocks = torch.linalg.vector_norm(flat[:whole].view(-1, BLOCK), dim=1, dtype=dtype)
    return torch.cat([blocks, flat[whole:]])


def norms_of(tensors: list[torch.Tensor]) -> list[float]:
    with torch.no_grad():
        norms = internals.float64_norms([*map(in_blocks, tensors)])
        return list(torch.stack([norm.to(norms[0].device) for norm in norms]).tolist())

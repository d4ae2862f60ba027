"""Reading tensors without changing them."""

from __future__ import annotations

import array
import ctypes
import math
import zlib

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from . import internals

BLOCK = 256
SAMPLES = 256  # of one tensor
ROW = 509  # odd, so that negating a whole row changes its sum
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size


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


def norm_of(flat: torch.Tensor) -> float:
    """A large one is taken by blocks, since float64 arithmetic first copies its operand."""
    norm, count = torch.linalg.vector_norm, flat.numel()
    if count < 64 * BLOCK:
        return float(norm(flat, dtype=torch.float64))
    whole, dtype = count - count % BLOCK, torch.promote_types(flat.dtype, torch.float32)
    blocks = norm(flat[:whole].view(-1, BLOCK), dim=1, dtype=dtype)
    return math.hypot(norm_of(blocks), norm_of(flat[whole:]) if whole < count else 0)


def numbers_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """This rank's part of it, real and detached. None if that is empty or cannot be read."""
    local = internals.arrived(internals.local_part(tensor))
    if not is_plain(local) or local.is_nested or local.is_quantized:
        return None
    if internals.is_transformed(local) or not local.numel():
        return None
    if not local.untyped_storage().nbytes():  # FSDP frees it, and leaves the shape
        return None
    local = local.detach()
    return torch.view_as_real(local.resolve_conj()) if local.is_complex() else local


def readable(tensor: torch.Tensor) -> torch.Tensor | None:
    """The same in one row."""
    numbers = numbers_of(tensor)
    return None if numbers is None else numbers.contiguous().view(-1)


def bytes_of(numbers: torch.Tensor) -> bytes:
    dense = numbers.cpu().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.numel() * dense.element_size())


def fingerprint_of(flat: torch.Tensor) -> int:
    """A checksum of its bits, never 0. Unlike a norm, it changes with signs and with order.

    Of a large tensor it covers the integer sum of each row, which is exact in any order of
    addition, and the last elements one by one.
    """
    rows = flat.numel() // ROW - 1
    if rows < 8:
        return zlib.crc32(bytes_of(flat)) + 1
    bits = flat.view(INTEGERS[flat.element_size()])
    sums = bits[: rows * ROW].view(rows, ROW).sum(1, dtype=bits.dtype)
    return zlib.crc32(bytes_of(sums) + bytes_of(bits[rows * ROW :])) + 1


def is_varied(flat: torch.Tensor) -> bool:
    """Whether its first elements differ. Unrelated tensors can both be all zeros or all ones."""
    head = bytes_of(flat[:SAMPLES])
    size: int = flat.element_size()
    return head != head[:size] * (len(head) // size)

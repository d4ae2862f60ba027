"""What CUDA makes of each of PyTorch's functions, as far as it differs from the CPU."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.utils._device import _device_constructors


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They make no storage, and no device can be wrong for them.
ONLY_READ = names(
    """__get__ dim size stride numel item tolist is_complex is_floating_point is_contiguous
    element_size data_ptr untyped_storage __len__ __hash__ _set_grad_enabled"""
)
# Their tensors may be on several devices. The result is with the first.
MAY_MIX = names(
    """copy_ __setitem__ index_put index_put_ _index_put_impl_ __set__ module_load _make_subclass
    view_as expand_as reshape_as resize_as resize_as_ is_same_size is_set_to result_type
    _has_compatible_shallow_copy_type new new_tensor broadcast_tensors atleast_1d atleast_2d
    atleast_3d tensor_split ctc_loss _fused_adam_ _fused_adamw_
    _fused_sgd_ _fused_adagrad_ _assert_async _nested_view_from_jagged"""
)
# In these, every floating-point tensor must be on the device. In the next, every tensor must.
RECURRENT = names("lstm gru rnn_tanh rnn_relu")
TAKE_NO_NUMBERS = names("cat stack embedding cross_entropy nll_loss")
ARITHMETIC = names("add add_ sub sub_ mul mul_ div div_")  # only the host's scalars go anywhere
# Written in Python around an operator that draws, or drawing in spite of their tags.
ALSO_DRAW = names(
    """dropout1d dropout2d dropout3d feature_alpha_dropout gumbel_softmax kaiming_uniform_
    multi_head_attention_forward fractional_max_pool2d fractional_max_pool3d svd_lowrank
    pca_lowrank lobpcg lstm gru rnn_tanh rnn_relu scaled_dot_product_attention"""
)
# CUDA's autocast runs these in float32, and the CPU's does not.
AUTOCAST_TO_FLOAT32 = names(
    """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow __pow__
    __rpow__ __rtruediv__ __rdiv__ softplus layer_norm group_norm norm normalize cosine_similarity
    pdist renorm logsumexp softmax log_softmax softmin cumprod cumsum sum cross_entropy
    rms_norm dist linalg_vector_norm linalg_matrix_norm interpolate"""
)
# It runs these in its own type, and those in the widest of their arguments'.
AUTOCAST_TO_HALF = names(
    """mv addmv addr einsum linalg_multi_dot chain_matmul lstm_cell gru_cell rnn_tanh_cell
    rnn_relu_cell"""
)
AUTOCAST_TO_WIDEST = names("atan2 bilinear cross dot vdot index_put tensordot scatter_add")
# The CPU's autocast has a say in these, and CUDA's has none.
NOT_AUTOCAST = names("cat concat concatenate stack hstack vstack index_copy pad")
# Their result may be larger than this machine's memory.
FILLS = names("empty zeros ones full rand randn")
MODULES_WITH_ONE_DEVICE = ("torch._tensor", "torch.functional", "torch.nn.functional")


class Operation(NamedTuple):
    name: str
    ignores_devices: bool
    is_builtin: bool  # one of PyTorch's computations, and not the program's or a collective
    needs_one_device: bool
    is_constructor: bool  # which takes the default device, whatever tensors give its sizes
    is_fill: bool
    draws: bool


def is_tagged_as_random(name: str) -> bool:
    overloads = torch._C._jit_get_schemas_for_operator(f"aten::{name}") if name else []
    forms = {schema.overload_name or "default" for schema in overloads}
    with torch._C.DisableTorchFunction():
        packet = getattr(torch.ops.aten, name) if forms else None
        return any(torch.Tag.nondeterministic_seeded in getattr(packet, n).tags for n in forms)


def operation_of(function: Any) -> Operation:
    name = str(getattr(function, "__name__", "")).partition(".")[0]
    module = getattr(function, "__module__", None) or ""
    is_native = not hasattr(function, "__code__") and not module.startswith("torch._ops")
    is_builtin = is_native or module in MODULES_WITH_ONE_DEVICE
    return Operation(
        name,
        is_builtin and (name in ONLY_READ or (name.startswith("_foreach_") and name.endswith("_"))),
        is_builtin or module.startswith("torch._ops"),
        is_builtin and name not in MAY_MIX and not name.startswith("_foreach_"),
        function in _device_constructors(),
        is_native and name in FILLS,
        name in ALSO_DRAW or (name.isidentifier() and is_tagged_as_random(name)),
    )

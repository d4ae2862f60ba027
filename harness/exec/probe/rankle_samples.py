"""The first steps of training, in enough detail to hold them against a run on one rank.

Beside samples of the parameters go the conditions that two runs must share for that to be fair.
"""

from __future__ import annotations

import math
import zlib
from typing import Any

import torch
from rankle_channel import Channel
from rankle_collectives import SELECT
from rankle_parameters import Parameters, as_hex, is_plain
from torch.nn.modules import module as modules
from torch.nn.modules.batchnorm import SyncBatchNorm, _BatchNorm
from torch.utils._pytree import tree_leaves

SAMPLES = 256  # of one parameter
# Operators whose second argument is a batch's targets.
LOSSES = (
    "mse_loss",
    "smooth_l1_loss",
    "huber_loss",
    "nll_loss_forward",
    "nll_loss2d_forward",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
)
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def sample_of(tensor: torch.Tensor) -> str:
    count = tensor.numel()
    stride = max(count // SAMPLES, 1)
    while math.gcd(stride, count) > 1:  # or it would stay in a few columns
        stride += 1
    places = torch.arange(min(count, SAMPLES), device=tensor.device) * stride % count
    return as_hex(tensor.detach().take(places).tolist())


def sum_of_bits(tensor: torch.Tensor) -> int:
    """Exact, and the same however the rows are ordered or dealt out."""
    bits = tensor.reshape(-1).contiguous().view(INTEGERS[min(tensor.element_size(), 8)])
    return int(bits.sum(dtype=torch.int64))


def is_training() -> bool:
    return bool(torch.is_grad_enabled() and not torch.jit.is_tracing())


def random_state() -> int:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return zlib.crc32(bytes(torch.cat(states).tolist()))


def settings_of(optimizer: torch.optim.Optimizer) -> str:
    groups = [sorted(group.items()) for group in optimizer.param_groups]
    kinds = bool, int, float, tuple, torch.Tensor
    return repr([[item for item in group if isinstance(item[1], kinds)] for group in groups])


def has_local_statistics(module: torch.nn.Module) -> bool:
    is_local = isinstance(module, _BatchNorm) and not isinstance(module, SyncBatchNorm)
    return is_local and (module.training or module.running_mean is None)


def rounds_coarsely(tensor: torch.Tensor) -> bool:
    backends = torch.backends
    if tensor.is_cuda and (backends.cuda.matmul.allow_tf32 or backends.cudnn.allow_tf32):
        return True
    return bool(torch.is_autocast_enabled(tensor.device.type))


class Samples:
    def __init__(self, channel: Channel, parameters: Parameters) -> None:
        self.channel = channel
        self.parameters = parameters
        self.depth = 0  # of calls of modules
        self.inputs: int | None = None  # the sum of this step's
        self.targets = 0  # likewise
        self.random_at_start: int | None = None  # of this step's first forward pass
        self.random_at_last_step: int | None = None
        self.conditions: dict[str, Any] = {}
        self.obstacles: set[str] = set()
        self.hooks: list[Any] = []
        self.library = torch.library.Library("aten", "IMPL")

    def install(self) -> None:
        enter = self.channel.guard(self.enter, "reference")
        self.hooks = [
            modules.register_module_forward_pre_hook(
                lambda *call: None if torch.compiler.is_compiling() else enter(*call)
            ),
            modules.register_module_forward_hook(self.leave, with_kwargs=True, always_call=True),
        ]

        for loss in LOSSES:
            self.intercept(loss)

    def remove(self) -> None:
        if self.hooks:
            self.library._destroy()
        while self.hooks:
            self.hooks.pop().remove()

    def intercept(self, loss: str) -> None:
        overload = getattr(torch.ops.aten, loss).default
        note_target = self.channel.guard(self.note_target, "reference")

        def kernel(keys: Any, output: Any, target: Any, *more: Any) -> Any:
            note_target(output, target)
            return overload.redispatch(keys.remove(SELECT), output, target, *more)

        self.library.impl(loss, torch._disable_dynamo(kernel), "BackendSelect", with_keyset=True)

    def note_target(self, output: torch.Tensor, target: torch.Tensor) -> None:
        if output.requires_grad and not target.requires_grad and is_plain(target) and is_training():
            self.targets += sum_of_bits(target)

    def enter(self, module: torch.nn.Module, _arguments: Any) -> None:
        self.depth += 1
        if self.depth > 1 or not is_training():
            return
        self.parameters.learn_names(module)
        if self.random_at_start is None:
            self.random_at_start = random_state()
        if any(map(has_local_statistics, module.modules())):
            self.obstacles.add("BatchNorm takes its statistics from each rank's own rows")

    def leave(self, _module: torch.nn.Module, *call: Any) -> None:
        if torch.compiler.is_compiling():
            return
        self.depth -= 1
        if self.depth == 0 and is_training():
            self.channel.guard(self.note_input, "reference")(call[:-1])

    def note_input(self, arguments: Any) -> None:
        """A model's first tensor is its data, unless an earlier stage computed it."""
        first = next((x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)), None)
        if first is None or not is_plain(first):
            return
        if rounds_coarsely(first):
            self.obstacles.add("it computes in less than single precision")
        if not first.requires_grad:
            self.inputs = (self.inputs or 0) + sum_of_bits(first)

    def before_step(self, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]) -> None:
        state = random_state()
        if self.random_at_start not in (None, state):
            self.obstacles.add("training draws random numbers, as dropout does")
        if any(tensor.element_size() < 4 for tensor in tensors):
            self.obstacles.add("it computes in less than single precision")
        for obstacle in sorted(self.obstacles):
            self.channel.rule_out(obstacle, "reference")
        self.conditions = {
            "inputs": None if self.inputs is None else self.inputs % 2**48,
            "targets": self.targets % 2**48,
            "random": 0 if self.random_at_last_step in (None, state) else state,
            "settings": zlib.crc32(settings_of(optimizer).encode()),
            "origins": {
                self.parameters.of(t).name: zlib.crc32(f"{t.shape} {sample_of(t)}".encode())
                for t in tensors
                if self.parameters.of(t).updates == 0
            },
        }
        self.inputs, self.targets = None, 0
        self.random_at_start, self.random_at_last_step = None, state

    def after_step(self, tensors: list[torch.Tensor]) -> None:
        self.channel.send(
            "samples",
            values={self.parameters.of(tensor).name: sample_of(tensor) for tensor in tensors},
            is_double=all(tensor.element_size() == 8 for tensor in tensors),
            **self.conditions,
        )

"""The first steps of training, in enough detail to hold them against a run on one rank.

Beside samples of the parameters go the conditions that two runs must share for that to be fair.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from typing import Any

import torch

from .. import internals
from ..guard import Call, Guard
from ..parameters import Parameters
from ..tensors import as_hex, is_plain
from .check import Check
from .noise import Noise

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


def sample_of(tensor: torch.Tensor) -> list[float]:
    count = tensor.numel()
    stride = max(count // SAMPLES, 1)
    while math.gcd(stride, count) > 1:  # or it would stay in a few columns
        stride += 1
    places = torch.arange(min(count, SAMPLES), device=tensor.device) * stride % count
    return list(tensor.detach().take(places).tolist())


def movement_of(now: list[float], origin: list[float]) -> float:
    """The largest change, as a share of the largest element. JSON has no NaN."""
    change = max(abs(after - before) for after, before in zip(now, origin))
    share = change / (max(map(abs, now + origin)) or 1.0)
    return share if math.isfinite(share) else 1.0


def sum_of_bits(tensor: torch.Tensor) -> int:
    """Exact, and the same however the rows are ordered or dealt out."""
    bits = tensor.reshape(-1).contiguous().view(INTEGERS[min(tensor.element_size(), 8)])
    return int(bits.sum(dtype=torch.int64))


def is_training() -> bool:
    """A checkpoint's recomputation, in the backward pass, gives the model no new data."""
    is_eager = not torch.jit.is_tracing() and not internals.is_in_backward()
    return bool(torch.is_grad_enabled() and is_eager)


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
    is_local = internals.is_batch_norm(module) and not isinstance(module, torch.nn.SyncBatchNorm)
    return is_local and (module.training or module.running_mean is None)


def rounds_coarsely(tensor: torch.Tensor) -> bool:
    backends = torch.backends
    if tensor.is_cuda and (backends.cuda.matmul.allow_tf32 or backends.cudnn.allow_tf32):
        return True
    return bool(torch.is_autocast_enabled(tensor.device.type))


class Reference(Check):
    name = "reference"

    def __init__(self, guard: Guard, parameters: Parameters) -> None:
        super().__init__(guard, parameters)
        self.sampled_steps = self.channel.settings.sampled_steps
        seed = self.channel.settings.noise_seed
        self.noise = Noise(guard, seed) if seed else None
        self.depth = 0  # of calls of modules
        self.inputs: int | None = None  # the sum of this step's
        self.targets = 0  # likewise
        self.random_at_start: int | None = None  # of this step's first forward pass
        self.random_at_last_step: int | None = None
        self.conditions: dict[str, Any] = {}
        self.origins: dict[str, list[float]] = {}  # each parameter's sample before its first step
        self.obstacles: set[str] = set()  # they count once a step follows
        self.is_sampling = False
        self.hooks: list[Any] = []
        self.library = torch.library.Library("aten", "IMPL")

    def install(self) -> None:
        if self.sampled_steps == 0:
            return
        self.hooks = internals.hook_modules(self.as_hook(self.enter), self.as_hook(self.leave))
        for loss in LOSSES:
            internals.observe_operator(self.library, loss, self.guard, before=self.note_target)
        if self.noise:
            self.noise.install()
        self.is_sampling = True

    def as_hook(self, method: Callable[..., None]) -> Callable[..., None]:
        hidden = internals.outside_modes(method)
        return lambda *arguments: self.guard.run(hidden, *arguments) if self.is_sampling else None

    def uninstall(self) -> None:
        self.is_sampling = False
        self.origins.clear()
        internals.destroy_library(self.library)
        # Compiled code depends on the hooks, and without them it would be compiled again.
        while self.hooks and not internals.has_compiled():
            self.hooks.pop().remove()

    def note_target(self, call: Call) -> None:
        output, target = call.positional[:2]
        if output.requires_grad and not target.requires_grad and is_plain(target) and is_training():
            self.targets += sum_of_bits(target)

    def enter(self, module: torch.nn.Module) -> None:
        self.depth += 1
        if self.depth > 1 or self.channel.is_silent or not is_training():
            return
        self.parameters.learn_names(module)
        if self.random_at_start is None:
            self.random_at_start = random_state()
        if any(map(has_local_statistics, module.modules())):
            self.obstacles.add("BatchNorm takes its statistics from each rank's own rows")

    def leave(self, *arguments: Any) -> None:
        """A model's first tensor is its data, unless an earlier stage computed it."""
        self.depth -= 1
        if self.depth != 0 or self.channel.is_silent or not is_training():
            return
        first = next(iter(internals.tensors_in(arguments)), None)
        if first is None or not is_plain(first):
            return
        if rounds_coarsely(first):
            self.obstacles.add("it computes in less than single precision")
        if not first.requires_grad:
            self.inputs = (self.inputs or 0) + sum_of_bits(first)

    def before_step(
        self, step: int, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]
    ) -> None:
        if not self.is_sampling:
            return
        state = random_state()
        if self.random_at_start not in (None, state):
            self.obstacles.add("training draws random numbers, as dropout does")
        if any(tensor.element_size() < 4 for tensor in tensors):
            self.obstacles.add("it computes in less than single precision")
        for obstacle in sorted(self.obstacles):
            self.note_gap(obstacle)
        known = [(tensor, self.parameters.of(tensor)) for tensor in tensors]
        new = [(tensor, about.name) for tensor, about in known if about.updates == 0]
        self.origins.update((name, sample_of(tensor)) for tensor, name in new)
        self.conditions = {
            "inputs": None if self.inputs is None else self.inputs % 2**48,
            "targets": self.targets % 2**48,
            "random": 0 if self.random_at_last_step in (None, state) else state,
            "settings": zlib.crc32(settings_of(optimizer).encode()),
            "origins": {
                name: zlib.crc32(f"{tensor.shape} {as_hex(self.origins[name])}".encode())
                for tensor, name in new
            },
        }
        self.inputs, self.targets = None, 0
        self.random_at_start, self.random_at_last_step = None, state
        if self.noise:
            self.noise.disturb_gradients(tensors)

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        if not self.is_sampling:
            return
        samples = {self.parameters.of(tensor).name: sample_of(tensor) for tensor in tensors}
        movements = (movement_of(now, self.origins.get(name, now)) for name, now in samples.items())
        self.channel.send(
            "samples",
            values={name: as_hex(sample) for name, sample in samples.items()},
            movement=max(movements, default=0.0),
            is_double=all(tensor.element_size() == 8 for tensor in tensors),
            **self.conditions,
        )
        if step + 1 == self.sampled_steps:
            self.uninstall()

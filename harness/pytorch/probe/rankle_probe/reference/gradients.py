"""Samples of whole weights and of whole gradients, however they are sharded.

Under FSDP1 and ZeRO, an optimizer holds flat shards that no module has. There its update is
replaced by `-STEP * asinh(gradient / KNEE)`, and the gradient is read from the whole weights that
the next forward pass sees. That form is as precise for small gradients as for large ones.
"""

from __future__ import annotations

import collections
import functools
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import internals
from ..guard import Call, Guard
from ..modules import Forward, Modules
from ..parameters import MOST_PARAMETERS, parameters_of
from ..tensor_map import TensorMap
from ..tensors import as_hex, is_plain, sample_of

STEP, KNEE = 2.0**-10, 2.0**-20
SAMPLES = 128  # of one tensor


def whole_sample(tensor: torch.Tensor) -> torch.Tensor:
    """Of a DTensor it is a collective, so all its ranks must come here."""
    tensor = tensor.detach()
    tensor = tensor.full_tensor() if internals.is_dtensor(tensor) else tensor
    return sample_of(tensor.to_dense(), SAMPLES).double().cpu()


def gradient_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


def held_by(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    tensors = parameters_of(optimizer)
    return [tensor for tensor in tensors if tensor.is_floating_point()]


class Gradients:
    def __init__(self, guard: Guard, modules: Modules, tell: Callable[..., None]) -> None:
        self.guard = guard
        self.modules = modules
        self.tell = tell
        self.is_flat: bool | None = None  # known after the first step
        self.is_frozen = False
        self.raw_step: int | None = None  # in which autograd's gradients are sampled too
        self.steps = 0
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.names: dict[tuple[int, str], str] = {}  # by the id of an owner, and its attribute
        self.uses_of_name: collections.Counter[str] = collections.Counter()
        self.origins: dict[str, int] = {}  # a checksum of each weight before its first step
        self.shown: dict[str, tuple[int, torch.Tensor]] = {}  # the step, and forward's sample
        self.trainable: set[str] = set()
        self.hooked: TensorMap[bool] = TensorMap()
        self.has_stepped: TensorMap[bool] = TensorMap()
        self.before: dict[int, torch.Tensor] = {}  # copies of this step's tensors, by their ids
        self.samples: dict[str, dict[str, torch.Tensor]] = collections.defaultdict(dict)

    def install(self) -> None:
        self.modules.after_forward(self.guard, self.after_forward)
        self.guard.observe(torch.optim.Optimizer, "add_param_group", before=self.note_optimizer)
        if self.raw_step is not None:
            self.guard.observe(torch.nn.utils, "clip_grad_norm_", before=self.before_clipping)

    def note_optimizer(self, call: Call) -> None:
        self.optimizers.add(call.positional[0])

    def name_of(self, owner: Any, attribute: str, usual: str = "") -> str:
        key = id(owner), attribute
        if key not in self.names:
            name = usual or self.modules.name_of(owner, attribute)
            self.uses_of_name[name] += 1
            uses = self.uses_of_name[name]
            self.names[key] = name if uses == 1 else f"{name} #{uses}"
        return self.names[key]

    def named_weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        """What the modules have between passes, unless that is a flat shard."""
        for module in list(self.modules.paths):
            for attribute, tensor in self.modules.weights_of(module).items():
                if tensor.is_floating_point() and tensor.numel() and not internals.is_flat(tensor):
                    yield self.name_of(module, attribute), tensor

    def note_origin(self, name: str, tensor: torch.Tensor, sample: torch.Tensor) -> None:
        text = f"{list(tensor.shape)} {as_hex(sample.tolist())}"
        self.origins.setdefault(name, zlib.crc32(text.encode()))
        if tensor.element_size() < 4:
            self.guard.channel.note_gap("its parameters have 16 bits", ["reference"])

    def after_forward(self, forward: Forward) -> None:
        for module in internals.with_uncalled_children(forward.module):
            for attribute, tensor in self.modules.weights_of(module).items():
                if tensor.is_floating_point() and tensor.numel():
                    self.see(self.name_of(module, attribute), tensor)

    def see(self, name: str, tensor: torch.Tensor) -> None:
        is_trained = tensor.requires_grad and torch.is_grad_enabled()
        if self.steps > 0 and name not in self.shown and not is_trained:
            return  # such as a moving average, which has its rounding from the steps so far
        if tensor.requires_grad:
            self.trainable.add(name)
            if self.raw_step is not None and tensor not in self.hooked:
                self.hooked[tensor] = True
                tensor.register_hook(functools.partial(self.guard.run, self.add_raw, name))
        step, old = self.shown.get(name, (None, None))
        if not is_plain(tensor) or step == self.steps or (old is not None and not self.is_flat):
            return
        sample = whole_sample(tensor)
        self.note_origin(name, tensor, sample)
        self.shown[name] = self.steps, sample
        if old is not None and name in self.trainable and not self.is_frozen:
            gradient = KNEE * torch.sinh((old - sample) / STEP)
            rounding = torch.maximum(old.abs(), sample.abs()) * torch.finfo(tensor.dtype).eps
            resolution = ((gradient.abs() + KNEE) * rounding / STEP).nan_to_num(0, 0).max()
            self.send("gradient", self.steps - 1, {name: gradient}, resolution=float(resolution))

    def add_raw(self, name: str, gradient: torch.Tensor | None) -> None:
        """As autograd computes it: before any reduction, clipping or unscaling."""
        if gradient is not None and self.steps == self.raw_step:
            raw = self.samples["raw"]
            raw[name] = raw.get(name, 0) + whole_sample(gradient)

    def before_clipping(self, _call: Call) -> None:
        for name, tensor in self.named_weights() if self.steps == self.raw_step else ():
            if tensor.grad is not None and name not in self.samples["unclipped"]:
                self.samples["unclipped"][name] = whole_sample(tensor.grad)

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        """A closure's forward and backward passes are still to come."""
        keeps_all = self.is_flat or self.is_frozen
        tensors = [t for t in held_by(optimizer) if keeps_all or t not in self.has_stepped]
        self.before = {id(tensor): tensor.detach().clone() for tensor in tensors}

    def holds_flat_shards(self, tensors: list[torch.Tensor], names: dict[int, str]) -> bool:
        if any(map(internals.is_flat, tensors)):
            return True
        held = {id(tensor) for other in self.optimizers for tensor in held_by(other)}
        is_any_weight_held = any(key in held for key in names)
        return bool(self.trainable) and not is_any_weight_held

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        tensors, weights = held_by(optimizer), list(self.named_weights())
        names = {id(tensor): name for name, tensor in reversed(weights)}
        if self.is_flat is None:
            self.is_flat = self.holds_flat_shards(tensors, names)
        for name, tensor in weights:
            if internals.is_dtensor(tensor) and self.steps == 0:
                self.note_origin(name, tensor, whole_sample(self.before.get(id(tensor), tensor)))
        if not self.is_flat:
            self.sample_directly(tensors, names)
        for tensor in tensors:
            self.has_stepped[tensor] = True
            if self.is_frozen or self.is_flat:
                self.replace_update(tensor.detach(), self.before[id(tensor)], tensor.grad)
        for quantity, samples in self.samples.items():
            self.send(quantity, self.steps, samples)
        self.samples.clear()
        self.before.clear()
        self.steps += 1

    def sample_directly(self, tensors: list[torch.Tensor], names: dict[int, str]) -> None:
        if len(tensors) > MOST_PARAMETERS:
            reason = (
                f"only the first {MOST_PARAMETERS:,} of {len(tensors):,} parameters are compared"
            )
            self.guard.channel.note_gap(reason, ["reference"], "part")
        for index, tensor in enumerate(tensors[:MOST_PARAMETERS]):
            name = names.get(id(tensor)) or self.name_of(tensor, "", f"parameter {index}")
            if tensor not in self.has_stepped:
                self.samples["origin"][name] = whole_sample(self.before[id(tensor)])
                self.note_origin(name, tensor, self.samples["origin"][name])
            self.samples["gradient"][name] = whole_sample(gradient_of(tensor))
            self.samples["weight"][name] = whole_sample(tensor)

    def replace_update(self, tensor: torch.Tensor, before: torch.Tensor, gradient: Any) -> None:
        if gradient is not None and not self.is_frozen:
            before = before - STEP * torch.asinh(gradient.detach().to_dense() / KNEE)
        tensor.copy_(before)

    def send(self, quantity: str, step: int, samples: dict[str, Any], **more: Any) -> None:
        values = {name: as_hex(sample.tolist()) for name, sample in samples.items()}
        self.tell("samples", quantity=quantity, step=step, values=values, **more)

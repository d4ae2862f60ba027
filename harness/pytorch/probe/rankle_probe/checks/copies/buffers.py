"""Buffers that training computes with. One that is only written, such as a metric, is local."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ... import internals
from ...function_mode import ObservingMode, may_take_fast_path
from ...guard import Guard
from ...modules import Forward
from ...tensor_map import TensorMap
from ...tensors import readable
from .series import Scope, placement_scope
from .stepped import Stepped

STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
# These take only a shape or a dtype from their other arguments.
FIRST_ARGUMENT_ONLY = ("to", "type_as", "expand_as", "view_as", "reshape_as")


@dataclass(eq=False)
class Buffer:
    module: weakref.ref[nn.Module]
    attribute: str
    shape: torch.Size
    is_read: bool = False  # into a value that has a gradient
    series: int | None = None


class Reads(ObservingMode):
    """Follows what is computed from buffers."""

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard, self.follow)
        self.sources: TensorMap[set[Buffer]] = TensorMap()  # the buffers behind a tensor

    def follow(self, function: Any, arguments: Any, named: Any, result: Any) -> None:
        name = getattr(function, "__name__", "")
        if name.endswith("like") or name.startswith("new_"):
            return
        operands = arguments[:1] if name in FIRST_ARGUMENT_ONLY else (arguments, named)
        behind = {b for t in internals.tensors_in(operands) for b in self.sources.get(t) or ()}
        for output in internals.tensors_in(result) if behind else []:
            # A sum of losses that were not detached has a gradient too, but feeds nothing.
            if output.requires_grad and output not in self.sources:
                for buffer in behind:
                    buffer.is_read = True
            else:
                self.sources[output] = behind


class Buffers:
    def __init__(self, guard: Guard, stepped: Stepped) -> None:
        self.stepped = stepped
        self.known: list[Buffer] = []
        self.reads = Reads(guard)
        self.is_following = False

    def is_broadcast(self, module: nn.Module) -> bool:
        """DDP then overwrites them with its first rank's before each forward."""
        ddps = self.stepped.parameters.ddps
        return any(ddp.broadcast_buffers and module in ddp.modules() for ddp in ddps)

    def learn(self, forward: Forward) -> None:
        module = forward.module
        inputs = internals.tensors_in(forward.arguments)
        rows = inputs[0].shape[0] if inputs and inputs[0].dim() else 0
        is_synchronised = isinstance(module, nn.SyncBatchNorm)
        for attribute, tensor in internals.own_buffers(module).items():
            if readable(tensor) is None or (attribute in STATISTICS and not is_synchronised):
                continue
            is_per_row = rows in tensor.shape[:-1][:2]  # such as a recurrent state
            if not is_per_row:
                self.known.append(
                    Buffer(weakref.ref(module), attribute, tensor.shape, is_synchronised)
                )

    def tensors(self) -> list[tuple[Buffer, nn.Module, torch.Tensor]]:
        """It forgets those that are gone, and caches, which change their shape."""
        found = []
        for buffer in self.known:
            module = buffer.module()
            tensor = getattr(module, buffer.attribute, None)
            if module is not None and tensor is not None and tensor.shape == buffer.shape:
                found.append((buffer, module, tensor))
        self.known = [buffer for buffer, _, _ in found]
        return found

    def before_forward(self, module: nn.Module, depth: int, steps: int) -> None:
        """Reads are followed in steps 1, 2, 4 and so on, while some buffer has shown none."""
        if depth == 0 and self.known and steps > 0 and steps & (steps - 1) == 0:
            self.follow()
        if self.is_following and may_take_fast_path(module):
            self.stop_following()

    def follow(self) -> None:
        unread = [(buffer, tensor) for buffer, _, tensor in self.tensors() if not buffer.is_read]
        if not unread or self.is_following:
            return
        if internals.has_compiled():  # it would compile again, with the mode
            reason = "the buffers of a program that compiles are left out"
            self.stepped.note_part(reason)
            return
        for buffer, tensor in unread:
            self.reads.sources[tensor] = {buffer}
        self.reads.__enter__()
        self.is_following = True

    def stop_following(self) -> None:
        if self.is_following:
            self.is_following = False
            internals.remove_function_mode(self.reads)

    def after_step(self, step: int, moment: int) -> None:
        self.stop_following()
        for buffer, module, tensor in self.tensors():
            if buffer.series is None and self.is_broadcast(module):
                self.known.remove(buffer)
                continue
            place = self.stepped.models.places.get(module)
            if not place or not place.is_due(step):
                continue
            flat = readable(tensor)
            if buffer.series is None:
                scope = placement_scope(tensor) or place.model.scope()
                if isinstance(module, nn.SyncBatchNorm):
                    group = module.process_group or dist.group.WORLD
                    scope = Scope("beside", internals.members_of(group) or ())
                name = place.name_of(buffer.attribute)
                key = place.model.kind, name, tuple(buffer.shape)
                buffer.series = self.stepped.outbox.declare("buffer", name, key, scope)
            if buffer.series and flat is not None:
                note = "read" if buffer.is_read else ""
                self.stepped.outbox.add_tensor(buffer.series, moment, flat, note=note)

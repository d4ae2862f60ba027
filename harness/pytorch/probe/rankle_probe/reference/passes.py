"""The forward passes and losses of a step: which rows they were given, and with what weight.

A pass counts once a gradient flows through it, so evaluation never does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from .. import internals
from ..function_mode import FunctionMode
from ..guard import Call, Guard
from ..modules import Modules
from ..tensors import is_plain
from . import initialisers, precision
from .direct_batches import DirectBatches
from .draws import Draws, torch_state
from .gathered_rows import GatheredRows
from .provenance import Origin, Provenance
from .recording import Batch
from .trees import tensors_of

# Functions whose second argument is a batch's targets.
LOSSES = frozenset(
    "cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss kl_div "
    "binary_cross_entropy binary_cross_entropy_with_logits".split()
)
DIFFERENCES = ("sub", "__sub__")  # with which a loss may be written by hand
GATHERS = {  # with the names of their output and their input
    "all_gather": ("tensor_list", "tensor"),
    "all_gather_into_tensor": ("output_tensor", "input_tensor"),
}


def checksum_of(tensor: torch.Tensor) -> list[float]:
    """A sum, its magnitude and the rows. It is the same however the rows are dealt out."""
    terms = torch.atleast_1d(tensor.detach()).double().nan_to_num(0, 0, 0)
    for axis in range(1, terms.dim()):  # so that a flip or a shift shows
        weights = 2 + torch.sin(torch.arange(terms.shape[axis], device=terms.device) + 0.5 * axis)
        terms = terms * weights.view(-1, *[1] * (terms.dim() - axis - 1))
    return [float(terms.sum()), float(terms.abs().sum()), len(terms)]


@dataclass
class StepFacts:
    batches: list[Batch] = field(default_factory=list)  # that no earlier step trained on
    # Of the "inputs" of models and the "targets" of losses; and as "computed inputs" and "computed
    # targets", of those among them that are not a loader's own tensors, whose padding may differ.
    checksums: dict[str, list[float]] = field(default_factory=dict)
    has_data: bool = False
    gathers_rows: bool = False  # from every rank, between a forward pass and its backward pass
    detached_gather: str = ""  # the line of one whose rows were trained on without their gradient
    # The name, the weight in the backward pass, and the value of each loss that is a mean.
    means: list[tuple[str, float, float]] = field(default_factory=list)
    has_changed_gradient: bool = False  # of an activation, so that those weights tell nothing
    total_loss: float = 0.0
    has_class_weights: bool = False  # in a mean, which then divides by the weights of its rows
    doubts: set[str] = field(default_factory=set)


class Passes(FunctionMode):
    def __init__(self, guard: Guard, modules: Modules) -> None:
        super().__init__()
        self.guard = guard
        self.modules = modules
        self.draws = Draws(guard, self.is_training)
        self.provenance = Provenance()
        self.direct = DirectBatches()
        self.initialisers = initialisers.Initialisers()
        self.gathered = GatheredRows(self.note_gathered_use)
        self.facts = StepFacts()
        self.function_name = ""  # of the latest that the program has called
        self.has_begun = False  # to call its model
        self.is_in_model = False
        self.awaits_backward = False

    def install(self) -> None:
        self.draws.install()
        call = torch.nn.Module.__call__
        torch.nn.Module.__call__ = lambda module, /, *a, **n: self.call(call, module, a, n)
        for name, arguments in GATHERS.items():
            self.guard.observe(dist, name, after=functools.partial(self.note_gather, *arguments))
        self.guard.observe(dist, "all_reduce", before=self.note_reduction)
        self.__enter__()
        internals.keep_mode_in_backward(self)

    def is_training(self, is_float: bool) -> bool:
        """Without a loader, the program may be drawing its next batch, or that batch's indices."""
        is_within = self.is_in_model or internals.is_in_backward()
        return is_within or self.provenance.is_fed or (self.awaits_backward and is_float)

    def end_loading(self) -> None:
        self.provenance.end_pass()
        if not self.provenance.is_fed:
            self.draws.restore_generators()

    def is_watching(self) -> bool:
        return not (self.draws.is_exempt or self.guard.channel.is_silent or self.guard.has_failed)

    def note_gather(self, output: str, given: str, call: Call, *_outcome: Any) -> None:
        rows = call.argument(1, given)
        is_from_all = dist.get_world_size(call.argument(2, "group")) == dist.get_world_size()
        if is_from_all and rows.dim() > 1 and rows.is_floating_point():
            self.facts.gathers_rows |= self.is_in_model or self.awaits_backward
            if dist.get_world_size() == 1:
                self.gathered.after_gather(rows, call.argument(0, output))

    def note_reduction(self, call: Call) -> None:
        """Ranks that agree on a seed in this way get another one in a larger world."""
        if call.argument(0, "tensor") in self.draws.drawn:
            self.facts.doubts.add("the ranks add up random numbers, of which one rank has fewer")

    def note_gathered_use(self, result: torch.Tensor, line: str) -> None:
        result.register_hook(lambda _gradient: setattr(self.facts, "detached_gather", line))

    # Models

    def call(self, plain: Callable[..., Any], module: Any, positional: Any, named: Any) -> Any:
        is_outermost = not self.is_in_model and not internals.is_in_backward()
        if not is_outermost or not self.is_watching() or not internals.has_weights(module):
            return plain(module, *positional, **named)
        given = self.guard.run(self.before_model, (positional, named))
        (positional, named), origin, state = given or ((positional, named), Origin(), 0)
        self.has_begun = self.is_in_model = True
        try:
            output = plain(module, *positional, **named)
        finally:
            self.is_in_model = False
        self.guard.run(self.after_model, (positional, named), origin, state, output)
        return output

    def before_model(self, arguments: Any) -> tuple[Any, Origin, int]:
        precision.forbid_tf32()
        self.draws.share_generators()
        origin = self.provenance.of_call(arguments)
        if not self.provenance.is_fed and torch.is_grad_enabled():
            arguments, origin = self.direct.for_model(arguments)
        return arguments, origin, torch_state()

    def after_model(self, arguments: Any, origin: Origin, state: int, output: Any) -> None:
        if not self.provenance.is_fed:
            self.draws.restore_generators()
        outputs = list(tensors_of(output))
        self.provenance.mark([t for t in outputs if not t.requires_grad], Origin(origin.batches))
        outputs = [tensor for tensor in outputs if tensor.requires_grad]
        if not outputs:
            return
        self.awaits_backward = True
        if state != torch_state():
            self.facts.doubts.add("the model draws random numbers in a way that cannot be stopped")
        data = list(tensors_of(arguments))
        is_given_data = bool(data) and not data[0].requires_grad
        if self.provenance.is_fed:  # masks and positions follow the padding, which will differ
            data = data[:1]
        self.count_on_backward(outputs, origin, data, "inputs", is_given_data)

    def count_on_backward(
        self, outputs: list[Any], origin: Origin, data: list[Any], role: str, has_data: bool
    ) -> None:
        pending = [[checksum_of(t) for t in data if is_plain(t) and not t.requires_grad]]

        def count() -> None:
            # A pipeline learns its shapes by differentiating a loss that no step trains on.
            if not pending or (role == "targets" and self.function_name == "grad"):
                return
            checksums = pending.pop()
            for key in [role] if origin.is_as_loaded else [role, f"computed {role}"]:
                so_far = self.facts.checksums.get(key, [0.0] * 3)
                self.facts.checksums[key] = [sum(terms) for terms in zip(so_far, *checksums)]
            self.facts.has_data |= has_data
            self.facts.batches += [batch for batch in origin.batches if not batch.is_used]
            for batch in origin.batches:
                batch.is_used = True
            self.awaits_backward = False

        for output in outputs:
            output.register_hook(lambda _gradient: self.guard.run(count))

    # Functions

    def handle(self, function: Any, positional: Any, named: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "")
        function, positional, named = precision.widened(function, positional, named)
        if not self.is_watching():
            return function(*positional, **named)
        if name in initialisers.NAMES and not self.has_begun:
            with self.draws.exempt():
                filled = self.guard.run(self.initialisers.fill, function, positional, named)
            if filled is not None:
                return filled
        if name == "register_hook" and len(positional) == 2 and not positional[0].is_leaf:
            return function(positional[0], functools.partial(self.run_hook, positional[1]))
        is_in_backward = internals.is_in_backward()
        self.function_name = self.function_name if is_in_backward else name
        is_loss = name in LOSSES and len(positional) > 1 and not is_in_backward
        is_loss = is_loss and positional[0].requires_grad
        if not self.is_in_model and not self.provenance.is_fed and not is_in_backward:
            regroup = self.direct.for_difference if name in DIFFERENCES else None
            regroup = self.direct.for_loss if is_loss else regroup
            positional = self.guard.run(regroup, positional) or positional
        result = function(*positional, **named)
        if self.has_begun and isinstance(result, torch.Tensor) and result.dtype in precision.HALVES:
            self.facts.doubts.add("it computes in 16 bits, which could not be switched off")
        if is_in_backward:
            return result
        self.guard.run(self.gathered.follow, name, positional, result)
        if is_loss:
            self.guard.run(self.after_loss, name, positional[1], named, result)
        elif name == "backward":
            self.guard.run(self.after_backward, positional[0])
        elif self.provenance.has_loaded and not self.is_in_model:
            self.guard.run(self.provenance.follow, name, positional, result)
        return result

    def run_hook(self, hook: Callable[[Any], Any], gradient: Any) -> Any:
        """DeepSpeed divides by the steps of accumulation in a hook on the model's output."""
        changed = hook(gradient)
        self.facts.has_changed_gradient |= changed is not None and changed is not gradient
        return changed

    def after_loss(self, name: str, targets: Any, named: dict[str, Any], loss: Any) -> None:
        if not loss.requires_grad or not is_plain(loss):
            return
        if not self.is_in_model:
            origin = self.provenance.of(targets)
            self.count_on_backward([loss], origin, [targets], "targets", False)
        if named.get("reduction", "mean") in ("mean", "batchmean"):
            value = float(loss.detach())
            has_classes = name in ("cross_entropy", "nll_loss") and not targets.is_floating_point()
            self.facts.has_class_weights |= has_classes and named.get("weight") is not None
            loss.register_hook(lambda weight: self.guard.run(self.note_mean, name, weight, value))

    def note_mean(self, name: str, weight: torch.Tensor | None, value: float) -> None:
        if weight is not None:
            self.facts.means.append((name, float(weight.detach()), value))

    def after_backward(self, root: torch.Tensor) -> None:
        if is_plain(root) and root.numel() == 1:
            self.facts.total_loss += float(root.detach())

    def take_facts(self) -> StepFacts:
        facts, self.facts = self.facts, StepFacts()
        return facts

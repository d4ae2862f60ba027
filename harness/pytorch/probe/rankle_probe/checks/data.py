"""The rows that a rank gives to its models, and what tells which ranks should have other rows.

A model is a module with parameters that no other module has called. A call of it has trained once
backward reaches its output.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

from .. import internals
from ..guard import Guard
from ..locations import calls_so_far, users_line
from ..modules import ANY_DEPTH, Forward, Modules, Watcher
from ..parameters import Parameters
from ..tensors import as_hex, bytes_of, numbers_of, sample_of
from ..values import Rows, digest_of, in_backward_of, rows_of, sampled_bytes, tensors_of
from .check import Check
from .loaders import MOST_BATCHES, MOST_ROWS, Loaders, Pass

MOST_SOURCES = 8  # lines that call a model
MOST_TURNS = 2
MOST_MODULES = 1024  # of one call, that are looked at
CLOSE_STEPS = 3  # in each of a model's first steps, one call is looked at closely
MOST_CLOSE_CALLS = 32


@dataclasses.dataclass
class Model:
    number: int  # from 1; 0 for a module without parameters
    trained: int = 0  # calls
    close_calls: int = 0
    close_steps: list[int] = dataclasses.field(default_factory=list)
    has_evaluated: bool = False


@dataclasses.dataclass
class Source:
    """A model's calls at one line. A second before backward, as of a GAN's critic, is another."""

    key: str
    at: str
    calls: int = 0
    batches: int = 0  # that were told
    rows: int = 0


@dataclasses.dataclass
class ModelCall:
    model: Model
    passes: list[Pass]
    has_gradients: bool
    is_close: bool  # whether each module is looked at
    random_state: bytes = b""  # as it began; empty once it has drawn from that
    weights: list[bytes] = dataclasses.field(default_factory=list)
    work: list[bytes] = dataclasses.field(default_factory=list)  # its modules' inputs
    group: bytes = b""  # DDP's
    replicated: dict[str, Any] | None = None  # its first input that a mesh declares so
    has_trained: bool = False
    source: Source | None = None
    rows: Rows | None = None


def random_state() -> bytes:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return digest_of(*map(bytes_of, states))


def shard_of(weight: torch.Tensor) -> bytes:
    """Tells apart the shards of a DTensor, even if they have equal values."""
    if not hasattr(weight, "placements"):
        return b""
    places = zip(weight.placements, weight.device_mesh.get_coordinate() or ())
    return str([place for placement, place in places if not placement.is_replicate()]).encode()


def group_that_shares(weight: torch.Tensor, given: torch.Tensor) -> list[int]:
    """The ranks over which the weight is sharded while the input is declared a replica."""
    mesh = getattr(weight, "device_mesh", None)
    if mesh is not None and mesh == getattr(given, "device_mesh", None):
        for axis, (own, other) in enumerate(zip(weight.placements, given.placements)):
            if own.is_shard() and other.is_replicate() and mesh.size(axis) > 1:
                return list(dist.get_process_group_ranks(mesh.get_group(axis)))
    return []


class Data(Check):
    name = "data"

    def __init__(self, guard: Guard, parameters: Parameters, modules: Modules) -> None:
        super().__init__(guard, parameters, modules)
        self.loaders = Loaders(guard)
        self.begin_rank()

    def begin_rank(self) -> None:
        self.loaders.forget()
        self.models = WeakIdKeyDictionary()  # of Model, by module
        self.model_count = self.steps = 0
        self.sources: dict[str, Source] = {}
        self.trainable: dict[int, int] = {}  # numbered without those that only some ranks evaluate
        self.turns: dict[str, int] = {}  # calls at each line since the last backward
        self.call: ModelCall | None = None  # that is under way
        # Digests over the trained calls that were looked at closely.
        self.weights = self.inputs = self.work = b""

    def install(self) -> None:
        self.loaders.install()
        self.modules.watch(Watcher(self.guard, self.begin, self.leave))

    def between_steps(self, steps: int) -> None:
        self.steps = steps

    def model_of(self, module: torch.nn.Module) -> Model:
        if module not in self.models:
            has_weights = next(module.parameters(), None) is not None
            self.model_count += has_weights
            self.models[module] = Model(self.model_count if has_weights else 0)
        model: Model = self.models[module]
        return model

    def is_due_a_close_look(self, model: Model) -> bool:
        if not torch.is_grad_enabled():
            is_due, model.has_evaluated = not model.has_evaluated, True
            return is_due
        if self.steps not in model.close_steps and len(model.close_steps) < CLOSE_STEPS:
            is_due = True
        else:
            is_due = model.trained < 2
        model.close_calls += is_due
        return is_due and model.close_calls <= MOST_CLOSE_CALLS

    def begin(self, module: torch.nn.Module) -> int:
        self.call = None
        if internals.is_in_backward() or internals.is_recording():
            return 0
        model = self.model_of(module)
        if model.number:
            passes = self.loaders.sources()
            self.loaders.note_call(passes)
            is_close = self.is_due_a_close_look(model)
            self.call = ModelCall(model, passes, torch.is_grad_enabled(), is_close)
            self.call.random_state = random_state() if is_close else b""
        return ANY_DEPTH if self.call and self.call.is_close else 0

    def leave(self, forward: Forward) -> None:
        call = self.call
        if call and call.is_close and forward.output is not None:
            self.look_closely(call, forward)
        if call and forward.depth == 0:
            self.call = None
            if forward.output is not None:
                self.finish(call, forward)

    def look_closely(self, call: ModelCall, forward: Forward) -> None:
        module = forward.module
        if isinstance(module, DistributedDataParallel):
            call.group = str(dist.get_process_group_ranks(module.process_group)).encode()
        weights = [*self.modules.weights_of(module).values()]
        if forward.depth == 0 and not call.weights:  # compiled code has shown no module
            weights = [*module.parameters()][:MOST_MODULES]
        if not weights or len(call.weights) >= MOST_MODULES:
            return
        call.weights += [shard_of(weight) + sampled_bytes(weight) for weight in weights]
        for given in tensors_of((forward.arguments, forward.named))[:1]:
            if call.random_state and call.random_state != random_state():
                call.random_state = b""
            if call.random_state:
                call.work.append(sampled_bytes(given))
            members = [] if call.replicated else group_that_shares(weights[0], given)
            numbers = numbers_of(given) if members else None
            if numbers is not None:
                values = as_hex(sample_of(numbers, 64).tolist())
                name = self.modules.name_of(module)
                call.replicated = {"module": name, "leader": min(members), "values": values}

    def source_of(self, model: Model) -> Source | None:
        """None once enough of its rows have been seen."""
        at = users_line(calls_so_far())
        if model.number not in self.trainable and len(self.trainable) < MOST_SOURCES:
            self.trainable[model.number] = len(self.trainable)
        place = f"{self.trainable.get(model.number)} {at}"
        turn = self.turns[place] = min(self.turns.get(place, 0) + 1, MOST_TURNS)
        key = f"{turn} {place}"
        if key not in self.sources and len(self.sources) < MOST_SOURCES:
            self.sources[key] = Source(key, at)
        source = self.sources.get(key)
        if not source or source.calls >= MOST_BATCHES or source.rows >= MOST_ROWS:
            return None
        source.calls += 1
        return source

    def finish(self, call: ModelCall, forward: Forward) -> None:
        given = tensors_of((forward.arguments, forward.named))
        if call.replicated and (rows := rows_of(given)):
            self.channel.send(
                "replicated_input",
                call=f"{self.steps} {call.has_gradients} {call.model.close_calls}",
                rows=digest_of(*rows.digests).hex(),
                at=users_line(calls_so_far()),
                **call.replicated,
            )
        if not call.has_gradients:
            return

        def hook(_gradients: Any) -> None:
            self.note_training(call)

        outputs = [tensor for tensor in tensors_of(forward.output) if tensor.requires_grad]
        can_train = [in_backward_of(self.guard, tensor, hook) for tensor in outputs[:4]]
        # What another model has computed is no sample.
        if any(can_train) and given and internals.node_of(given[0]) is None:
            call.source = self.source_of(call.model)
            call.rows = rows_of(given) if call.source else None

    def note_training(self, call: ModelCall) -> None:
        if call.has_trained or self.channel.is_silent:
            return
        call.has_trained = True
        model, source, rows = call.model, call.source, call.rows
        model.trained += 1
        self.turns.clear()
        self.loaders.note_training(call.passes, model.number)
        if call.is_close:
            if self.steps not in model.close_steps:
                model.close_steps.append(self.steps)
            self.weights = digest_of(self.weights, *([call.group] if call.group else call.weights))
            self.inputs = digest_of(self.inputs, *(rows.digests if rows else []))
            self.work = digest_of(self.work, *call.work)
        if source and rows:
            self.channel.send(
                "rows",
                source=source.key,
                at=source.at,
                batch=source.batches,
                loader=call.passes[-1].key if call.passes else "",
                is_first_pass=bool(call.passes and call.passes[-1].told_batches),
                weights=self.weights.hex(),
                inputs=self.inputs.hex(),
                work=self.work.hex(),
                **rows.as_fields(),
            )
            source.batches += 1
            source.rows += len(rows.digests)

"""The extra runs of the check `reference`. Unlike the user's own, the probe changes them.

The first has all the ranks, and records which samples each step trained on. The others have one
rank, and give every microbatch of a step all of that step's samples. In all of them there is no
dropout, no autocast and no statistic of a batch, so a correct program has the same gradients.
"""

from __future__ import annotations

import math
import zlib
from typing import Any

import torch

from ..checks.check import Check
from ..guard import Guard
from ..modules import Modules
from ..parameters import Parameters
from . import precision
from .direct_batches import SOURCE
from .draws import NoiseForEachRow
from .gradients import Gradients, held_by
from .loaders import Loaders
from .passes import Passes, StepFacts
from .recording import Batch, Recording
from .request import Request

LARGEST_BATCH = 24 << 20  # pickled; a message has a limit


def settings_of(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    """The numbers of each parameter group, such as its learning rate."""

    def plain(value: Any) -> Any:
        if isinstance(value, (tuple, list)) and len(value) == 2:
            pair = [plain(item) for item in value]
            return None if None in pair else pair
        is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
        is_scalar = isinstance(value, torch.Tensor) and value.dim() == 0
        return float(value) if (is_number or is_scalar) and math.isfinite(value) else None

    groups = ({k: plain(v) for k, v in g.items() if k != "params"} for g in optimizer.param_groups)
    return [{key: value for key, value in group.items() if value is not None} for group in groups]


def finite(numbers: Any) -> list[float]:
    return [number if math.isfinite(number) else 0.0 for number in numbers]


class Observer(Check):
    name = "reference"

    def __init__(self, guard: Guard, parameters: Parameters, modules: Modules) -> None:
        super().__init__(guard, parameters, modules)
        self.request = request = Request(**(self.channel.settings.extra or {}))
        self.recording = (
            Recording(request.recording, request.control) if request.recording else None
        )
        self.passes = Passes(guard, modules)
        seed = request.noise_seed
        self.noise = NoiseForEachRow(self.passes.draws, seed) if seed else None
        self.loaders = Loaders(guard, self.passes, request.stretch)
        self.gradients = Gradients(guard, modules, self.tell)
        self.optimizer: Any = None  # of the step that is being taken
        self.own_settings: list[dict[str, Any]] = []  # that the recorded ones stand in for
        self.told_origins = 0
        self.has_own_hook = False

    def install(self) -> None:
        precision.compute_in_single_precision(self.guard)
        precision.drop_compression(lambda: setattr(self, "has_own_hook", True))
        self.modules.before_forward(self.guard, precision.take_no_batch_statistics)
        if self.recording:
            self.passes.direct.recording = self.recording
            self.gradients.raw_step = self.request.steps - 1 if self.request.control else 0
            self.gradients.is_flat = self.recording.is_flat or None
            self.gradients.is_frozen = self.request.control is not None
        self.gradients.install()
        self.loaders.install(self.recording)
        if self.noise:
            self.noise.install()
        self.passes.install()

    def tell(self, what: str, **fields: Any) -> None:
        self.channel.send("observation", what=what, **fields)

    def before_step(
        self, step: int, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]
    ) -> None:
        self.optimizer = optimizer
        self.gradients.before_step(optimizer)
        if self.noise:
            self.noise.disturb_gradients(held_by(optimizer))
        if self.recording:
            self.take_settings(self.recording.settings.get(step, []))

    def take_settings(self, theirs: list[dict[str, Any]]) -> None:
        """A learning rate that grows with the world is no bug, so one rank steps as rank 0 did."""
        groups = self.optimizer.param_groups
        for group, own, wanted in zip(groups, settings_of(self.optimizer), theirs):
            changed = [key for key in own if wanted.get(key, own[key]) != own[key]]
            self.own_settings.append({key: group[key] for key in changed})
            group.update((key, wanted[key]) for key in changed)

    def after_step(self, step: int, tensors: list[torch.Tensor]) -> None:
        settings = settings_of(self.optimizer)
        for group, own in zip(self.optimizer.param_groups, self.own_settings):
            group.update(own)
        self.own_settings.clear()
        facts = self.passes.take_facts()
        self.gradients.after_step(self.optimizer)
        self.passes.direct.step = step + 1
        if not self.recording:
            self.record(step, facts, settings)
        self.tell_step(step, facts, settings)

    def record(self, step: int, facts: StepFacts, settings: list[dict[str, Any]]) -> None:
        """Loaders are numbered within a step, since a rank may have some that others lack."""
        rank = self.channel.identity.rank
        sources = list({batch.source: None for batch in facts.batches})
        for batch in facts.batches:
            if not 0 < len(batch.text) <= LARGEST_BATCH:
                facts.doubts.add("a batch could not be recorded, for its size or its kind")
                continue
            source = SOURCE if batch.source == SOURCE else str(sources.index(batch.source))
            fields = {"text": batch.text, "is_collated": batch.is_collated, "place": batch.place}
            self.tell("recording", rank=rank, step=step, source=source, **fields)
            batch.text = ""
        fields = {"passes": self.loaders.passes, "is_flat": self.gradients.is_flat}
        self.tell("recording", rank=rank, step=step, settings=settings, **fields)

    def tell_step(self, step: int, facts: StepFacts, settings: list[dict[str, Any]]) -> None:
        batches: list[Batch] = [b for b in facts.batches if b.source == facts.batches[0].source]
        is_direct = bool(batches) and batches[0].source == SOURCE
        origins = list(self.gradients.origins.items())[self.told_origins :]
        self.told_origins += len(origins)
        distinct = (
            self.recording.batches[step, str(batches[0].source)]
            if self.recording and batches
            else ()
        )
        means = [] if facts.has_changed_gradient else facts.means[:4096]
        self.tell(
            "step",
            step=step,
            origins=dict(origins),
            is_flat=self.gradients.is_flat,
            settings=zlib.crc32(repr([group.get("lr") for group in settings]).encode()),
            loaded=[] if is_direct else [batch.rows for batch in batches],
            microbatches=len(batches),
            is_short=any(batch.is_short for batch in facts.batches),
            is_as_recorded=all(batch.step == step for batch in facts.batches),
            is_natural=all(batch.place.get("is_natural") for batch in facts.batches),
            regrouped=len(distinct),
            has_data=facts.has_data,
            checksums={role: finite(sums) for role, sums in facts.checksums.items()},
            gathers_rows=facts.gathers_rows,
            detached_gather=facts.detached_gather,
            has_class_weights=facts.has_class_weights,
            has_own_hook=self.has_own_hook,
            means=[[name, *finite(numbers)] for name, *numbers in means],
            total_loss=finite([facts.total_loss])[0],
            doubts=sorted(facts.doubts),
        )

    def between_steps(self, steps: int) -> None:
        if steps >= self.request.steps:
            self.channel.pause()

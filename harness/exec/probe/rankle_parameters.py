"""The parameters that a rank trains: their names, and which ranks hold copies of them."""

from __future__ import annotations

import array
import collections
import functools
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from rankle_channel import Channel
from rankle_ledger import Group
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

MOST_PARAMETERS = 2048  # of one optimizer
BLOCK = 256
MOST_SUMS = 4 * MOST_PARAMETERS


@dataclass
class Parameter:
    name: str = ""
    holders: tuple[int, ...] = ()  # the ranks whose copies must be equal
    updates: int = 0


def memory_of(tensor: torch.Tensor) -> tuple[StorageWeakRef, int]:
    """Equal for tensors on the same numbers. An address alone may be handed out again."""
    return StorageWeakRef(tensor.untyped_storage()), tensor.storage_offset()


def is_plain(tensor: torch.Tensor) -> bool:
    """Not a DTensor, nor sparse, nor anything else whose numbers are not simply there."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_ordinary and tensor.layout == torch.strided and not tensor.is_meta


def as_hex(values: list[float]) -> str:
    """Every bit of each, and NaN too, which JSON lacks."""
    return array.array("d", values).tobytes().hex()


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
        norms = torch._foreach_norm([*map(in_blocks, tensors)], 2, dtype=torch.float64)
        return list(torch.stack([norm.to(norms[0].device) for norm in norms]).tolist())


class Parameters:
    def __init__(self, channel: Channel, world_size: int) -> None:
        self.channel = channel
        self.world_size = world_size
        self.known = WeakIdKeyDictionary()  # of Parameter, by tensor
        self.uses_of_name: collections.Counter[str] = collections.Counter()
        self.summed: dict[tuple[StorageWeakRef, int], tuple[int, ...]] = {}  # since the last step
        self.last_norms: dict[str, float] = {}

    def of(self, tensor: torch.Tensor) -> Parameter:
        parameter: Parameter = self.known.setdefault(tensor, Parameter())
        return parameter

    def learn_names(self, module: torch.nn.Module) -> None:
        for name, tensor in module.named_parameters():
            parameter = self.of(tensor)
            parameter.name = parameter.name or name[-72:]

    def learn_model(self, ddp: Any) -> None:
        self.learn_names(ddp.module)
        holders = tuple(dist.get_process_group_ranks(ddp.process_group))
        for name, tensor in ddp.module.named_parameters():
            if name not in ddp.parameters_to_ignore:
                self.of(tensor).holders = holders

    def learn_hook(self, _ddp: Any, _state: Any, hook: Any) -> None:
        if "localSGD" in getattr(hook, "__name__", ""):
            self.channel.rule_out("local SGD lets them drift", "replicas")
        self.channel.rule_out("a communication hook may change the gradients", "reference")

    def learn_join(self, _join: Any) -> None:
        self.channel.rule_out("under Join, ranks take unequal steps", "replicas", "reference")

    def note_sum(self, tensors: list[torch.Tensor], group: Group) -> None:
        if len(self.summed) > MOST_SUMS:
            self.summed.clear()
        self.summed.update((memory_of(t), group.members) for t in tensors if is_plain(t))

    def install(self) -> None:
        self.after(DistributedDataParallel, "__init__", self.learn_model, 1)
        self.after(DistributedDataParallel, "__setstate__", self.learn_model, 1)
        self.after(DistributedDataParallel, "register_comm_hook", self.learn_hook, 3)
        self.after(dist.algorithms.Join, "__enter__", self.learn_join, 1)

    def after(self, owner: type, name: str, learn: Any, count: int) -> None:
        """Has a method's first arguments shown to `learn`, once it has returned."""
        method = getattr(owner, name)
        learn = self.channel.guard(learn, "replicas", "reference")

        @functools.wraps(method)
        def call_and_learn(*arguments: Any, **named: Any) -> Any:
            result = method(*arguments, **named)
            learn(*[*arguments, *named.values()][:count])
            return result

        setattr(owner, name, call_and_learn)

    def before_step(self, optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
        """The tensors to observe. One whose gradient was all-reduced is a replica, as in DDP."""
        everything = [tensor for group in optimizer.param_groups for tensor in group["params"]]
        if not all(map(is_plain, everything)):
            self.channel.rule_out("the parameters are sharded", "reference")
        tensors = [t for t in everything if is_plain(t) and t.is_floating_point() and t.numel()]
        del tensors[MOST_PARAMETERS:]
        for index, tensor in enumerate(tensors):
            parameter = self.of(tensor)
            if parameter.updates == 0:
                name = parameter.name or f"parameter {index}"
                self.uses_of_name[name] += 1
                uses = self.uses_of_name[name]
                parameter.name = f"{name} #{uses}" if uses > 1 else name
            elif memory_of(tensor) in self.summed:
                reason = "the program averages the parameters themselves"
                self.channel.rule_out(reason, "replicas", "reference")
            if not parameter.holders and tensor.grad is not None and is_plain(tensor.grad):
                parameter.holders = self.summed.get(memory_of(tensor.grad), ())
        self.summed.clear()
        return tensors

    def after_step(self, tensors: list[torch.Tensor]) -> None:
        """Sends each replica's norm: one number that all its elements move."""
        replicas = [tensor for tensor in tensors if len(self.of(tensor).holders) > 1]
        if replicas:
            names = [self.name_among_holders(self.of(tensor)) for tensor in replicas]
            norms = norms_of(replicas)
            steps = [self.of(tensor).updates for tensor in replicas]
            self.channel.send("replicas", names=names, steps=steps, norms=as_hex(norms))
            if len(self.last_norms) <= MOST_SUMS:
                self.last_norms.update(zip(names, norms, strict=True))
        for tensor in tensors:
            self.of(tensor).updates += 1

    def tell_last_norms(self) -> None:
        """A rank that has stopped stepping sends nothing that could differ, but for these."""
        if self.last_norms:
            names = [f"{name}, after its last step," for name in self.last_norms]
            self.channel.send("last", names=names, norms=as_hex([*self.last_norms.values()]))

    def name_among_holders(self, parameter: Parameter) -> str:
        """Pipeline stages may use one name for different parameters."""
        if len(parameter.holders) == self.world_size:
            return parameter.name
        return f"{parameter.name} (in the group of rank {min(parameter.holders)})"

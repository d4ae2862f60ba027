"""Process groups that claim to be NCCL's and run on gloo, with the rules that gloo lacks.

NCCL's ordering is not among them. Rankle judges that from the ledger.
"""

from __future__ import annotations

import datetime
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .claims import place_of
from .devices import HOST, Devices
from .errors import BeyondVirtualGpus, raise_as_a_gpu_would, raise_if_a_limit
from .gloo_calls import MESSAGES, average_integers, for_gloo
from .placement import tensors_in
from .works import Works

# The methods of a ProcessGroup, under their names in every version.
COLLECTIVES = """allreduce allreduce_coalesced broadcast reduce gather scatter allgather
    allgather_coalesced _allgather_base all_gather_single allgather_into_tensor_coalesced
    all_gather_single_coalesced reduce_scatter _reduce_scatter_base reduce_scatter_single
    reduce_scatter_tensor_coalesced reduce_scatter_single_coalesced alltoall alltoall_base
    all_to_all_single barrier _start_coalescing""".split()
OF_DDP = ("_verify_params_across_processes", "_broadcast_coalesced")


class ProcessGroupNCCL:
    """A program may ask for its options, which change nothing here."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = types.SimpleNamespace()

    def __init__(self, *_positional: Any, **_named: Any) -> None:
        raise BeyondVirtualGpus("they have NCCL only through init_process_group and new_group")


class Group:
    """What is known of a group that stands for NCCL's."""

    def __init__(self, store: Any, has_host_backend: bool) -> None:
        self.store = store
        self.has_host_backend = has_host_backend
        self.used: set[int] = set()  # the devices on which it has a communicator


def no_splitting(*_positional: Any, **_named: Any) -> NoReturn:
    raise BeyondVirtualGpus("they cannot split a communicator; new_group works")


class Nccl:
    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        self.works = Works()
        self.groups: weakref.WeakKeyDictionary[Any, Group] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        c10d._NCCL_AVAILABLE = True
        c10d.default_pg_nccl_timeout = datetime.timedelta(minutes=10)
        c10d.ProcessGroupNCCL = dist.ProcessGroupNCCL = ProcessGroupNCCL
        c10d.split_group = dist.split_group = no_splitting
        c10d._new_process_group_helper = self.on_gloo(c10d._new_process_group_helper)
        kind, types_of = dist.ProcessGroup, dist.ProcessGroup._device_types.fget
        kind._device_types = property(lambda group: self.device_types(group) or types_of(group))
        for name in (*COLLECTIVES, *MESSAGES):
            if hasattr(kind, name):
                setattr(kind, name, self.by_the_rules(name, getattr(kind, name)))
        for name in OF_DDP:
            setattr(dist, name, self.by_the_rules(name, getattr(dist, name)))
        self.works.install()

    def on_gloo(self, make: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(make)

        def pass_on_new_group(*positional: Any, **named: Any) -> Any:
            call = signature.bind(*positional, **named)
            backend, device = call.arguments["backend"], call.arguments.get("device_id")
            config = c10d.BackendConfig(backend)
            backends = config.get_device_backend_map()
            is_nccl = backends.get("cuda") == "nccl"
            for option in "device_id", "backend_options", "pg_options":
                if option in call.arguments and (is_nccl or option == "device_id"):
                    call.arguments[option] = None
            if not is_nccl:
                return make(*call.args, **call.kwargs)
            call.arguments["backend"] = c10d.Backend("gloo")
            group, store = make(*call.args, **call.kwargs)
            if store is not None:  # this rank is a member
                c10d._world.pg_map[group] = backend, store
                c10d._world.pg_backend_config[group] = str(config)
                self.groups[group] = Group(store, "cpu" in backends)
                if device is not None:
                    self.occupy(group, device.index)
            return group, store

        return pass_on_new_group

    def device_types(self, group: Any) -> list[torch.device]:
        own = self.groups.get(group)
        return [torch.device("cuda")] if own and not own.has_host_backend else []

    def occupy(self, group: Any, index: int) -> None:
        """The second rank to come raises, so that nobody has to wait."""
        own = self.groups[group]
        if index in own.used:
            return
        own.used.add(index)
        ordinal = self.devices.ordinal_of(index)
        rank = str(dist.get_rank() if dist.is_initialized() else group.rank())
        owner = own.store.compare_set(f"rankle/gpu/{ordinal}", "", rank).decode()
        if owner != rank:
            first, second = sorted([int(owner), int(rank)])
            raise_as_a_gpu_would(
                dist.DistBackendError(
                    f"NCCL error: invalid usage. Duplicate GPU detected : rank {first} and rank "
                    f"{second} both on CUDA device {ordinal}"
                )
            )

    def check_devices(self, group: Any, tensors: list[torch.Tensor]) -> bool:
        """Whether the call is NCCL's, and not that of the group's backend for the host."""
        places = [place for place in map(place_of, tensors) if place and place.is_certain]
        if HOST in places and self.groups[group].has_host_backend:
            return False
        if HOST in places:
            raise_as_a_gpu_would(RuntimeError("No backend type associated with device type cpu"))
        if places:
            self.occupy(group, places[0].index)
        return True

    def by_the_rules(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def pass_on_to_gloo(group: Any, *positional: Any, **named: Any) -> Any:
            with torch._C.DisableTorchFunction():
                values = [*positional, *named.values()]
                if name == "barrier":
                    for options in values:
                        self.prepare_barrier(group, options)
                tensors = tensors_in(
                    [*values, *(v[0] for v in values if isinstance(v, list) and v)]
                )
                if group not in self.groups or not self.check_devices(group, tensors):
                    return method(group, *positional, **named)
                finish = average_integers(name, group, values, tensors)
                try:
                    work = method(group, *for_gloo(name, group, positional, tensors), **named)
                except (RuntimeError, ValueError) as error:
                    raise_if_a_limit(error, name)
                    raise
            if isinstance(work, dist.Work):
                self.works.add(group, work, name in MESSAGES, finish)
            return work

        return pass_on_to_gloo

    def prepare_barrier(self, group: Any, options: Any) -> None:
        if isinstance(options, dist.BarrierOptions):
            if group in self.groups and options.device_ids:
                self.occupy(group, options.device_ids[0])
            options.device, options.device_ids = torch.device("cpu"), []

"""torch.cuda and torch.accelerator. Their Python code stays, and what it calls is replaced."""

from __future__ import annotations

import sys
import threading
import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.cuda.nccl

from .devices import Devices
from .errors import BeyondVirtualGpus
from .generators import CpuGenerator, CudaGenerator
from .streams import Event, Stream

# The devices describe themselves as an A100 does, which has bfloat16 and no float8.
CUDA_VERSION = "12.8"
CUDNN_VERSION = 91002
NCCL_VERSION = (2, 27, 5)
PROPERTIES = {"major": 8, "minor": 0, "multi_processor_count": 108, "warp_size": 32}
SIZES = "allocated reserved active requested".split()
COUNTS = "allocation segment active inactive_split inactive_split_bytes".split()


def nothing(*_positional: Any, **_named: Any) -> None:
    pass


def no_graphs(*_positional: Any, **_named: Any) -> NoReturn:
    raise BeyondVirtualGpus("they have no CUDA graphs")


class Properties(types.SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        """Raised in this package, it is not blamed on the program."""
        raise AttributeError(f"a virtual GPU has no property {name}")


class GeneratorType(type):
    """Stands for torch.Generator, whose constructor no mode sees."""

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, CpuGenerator)

    def __call__(cls, device: Any = "cpu") -> Any:
        device = torch.device(device)
        return CudaGenerator(device) if device.type == "cuda" else CpuGenerator(device)


class CudaApi:
    def __init__(self, devices: Devices, wait_for_nccl: Callable[[], None]) -> None:
        self.devices = devices
        self.wait_for_nccl = wait_for_nccl
        self.default_streams = [Stream(place.device) for place in devices.places[:-1]]
        self.thread = threading.local()  # its __dict__ has the current stream of each device

    def current_stream(self, device: Any = None) -> Stream:
        index = self.devices.index_of(device)
        stream: Stream = vars(self.thread).get(str(index), self.default_streams[index])
        return stream

    def set_stream(self, stream: Stream | None) -> None:
        if stream is not None:
            self.devices.exchange(stream.device.index)
            vars(self.thread)[str(stream.device.index)] = stream

    def synchronize(self, device: Any = None) -> None:
        self.wait_for_nccl()

    def properties(self, device: Any = None) -> Any:
        index = self.devices.index_of(device)
        return Properties(
            name="Virtual GPU",
            uuid=f"virtual-{self.devices.ordinals()[index]}",
            total_memory=self.devices.memories[index].capacity,
            **PROPERTIES,
        )

    def statistics(self, index: int) -> dict[str, Any]:
        def pools(now: int, peak: int) -> dict[str, Any]:
            numbers = {"current": now, "peak": peak, "allocated": peak, "freed": peak - now}
            return {"all": numbers, "large_pool": numbers, "small_pool": dict.fromkeys(numbers, 0)}

        memory = self.devices.memories[index]
        return {
            **{f"{name}_bytes": pools(memory.used, memory.peak) for name in SIZES},
            **{name: pools(0, 0) for name in COUNTS},
            **{f"oversize_{name}": pools(0, 0)["all"] for name in ("allocations", "segments")},
            **dict.fromkeys(("num_alloc_retries", "num_ooms", "max_split_size"), 0),
        }

    def reset_peak(self, index: int) -> None:
        memory = self.devices.memories[index]
        memory.peak = memory.used

    def free_and_total(self, device: Any = None) -> tuple[int, int]:
        memory = self.devices.memories[self.devices.index_of(device)]
        return memory.capacity - memory.used, memory.capacity

    def set_fraction(self, fraction: float, index: int) -> None:
        memory = self.devices.memories[index]
        memory.limit = int(fraction * memory.capacity)

    def public(self) -> dict[str, Any]:
        """By their names in torch.cuda."""
        devices = self.devices
        return {
            "is_available": lambda: bool(devices.ordinals()),
            "device_count": lambda: len(devices.ordinals()),
            "_lazy_init": devices.initialize,
            "_lazy_call": lambda function, **_named: self.call_uninitialized(function),
            "_exchange_device": devices.exchange,
            "_maybe_exchange_device": devices.exchange,
            "default_generators": devices.generators,
            "get_device_properties": self.properties,
            "is_bf16_supported": lambda including_emulation=True: True,
            "is_current_stream_capturing": lambda: False,
            "mem_get_info": self.free_and_total,
            "synchronize": self.synchronize,
            "current_stream": self.current_stream,
            "default_stream": lambda device=None: self.default_streams[devices.index_of(device)],
            "set_stream": self.set_stream,
            "Stream": Stream,
            "Event": Event,
            "CUDAGraph": type("CUDAGraph", (), {"__init__": no_graphs}),
            "graph_pool_handle": no_graphs,
            "ipc_collect": nothing,
            "_sleep": nothing,
            "_record_memory_history": nothing,
            "_nvtx": types.SimpleNamespace(rangePushA=nothing, rangePop=nothing, markA=nothing),
        }

    def call_uninitialized(self, function: Callable[[], None]) -> None:
        """A seed is set at once, and must not look like the choice of a device."""
        devices = self.devices
        ordinals, is_initialized = devices.fixed_ordinals, torch.cuda._initialized
        if devices.ordinals():
            function()
        devices.fixed_ordinals, torch.cuda._initialized = ordinals, is_initialized

    def native(self) -> dict[str, Any]:
        """By their names in torch._C."""
        devices = self.devices
        cuda = {
            "getDevice": devices.index_of,
            "setDevice": devices.exchange,
            "canDeviceAccessPeer": lambda *_devices: True,
            "memoryStats": self.statistics,
            "resetPeakMemoryStats": self.reset_peak,
            "setMemoryFraction": self.set_fraction,
            "resetAccumulatedMemoryStats": nothing,
            "emptyCache": nothing,
            "clearCublasWorkspaces": nothing,
            "cudaCachingAllocator_set_allocator_settings": nothing,
        }
        accelerator = {
            "getAccelerator": lambda: torch.device("cuda"),
            "getDeviceIndex": devices.index_of,
            "setDeviceIndex": devices.exchange,
            "exchangeDevice": devices.exchange,
            "maybeExchangeDevice": devices.exchange,
            "getStream": self.current_stream,
            "setStream": self.set_stream,
            "synchronizeDevice": self.synchronize,
            "isAllocatorInitialized": torch.cuda.is_initialized,
            "getDeviceStats": self.statistics,
            "getMemoryInfo": self.free_and_total,
            "resetPeakStats": self.reset_peak,
            "resetAccumulatedStats": nothing,
            "emptyCache": nothing,
            "emptyHostCache": nothing,
        }
        return {
            **{f"_cuda_{name}": value for name, value in cuda.items()},
            **{f"_accelerator_{name}": value for name, value in accelerator.items()},
            "_get_accelerator": lambda check=False: torch.device("cuda"),
        }


def install_cuda_api(devices: Devices, wait_for_nccl: Callable[[], None]) -> None:
    api = CudaApi(devices, wait_for_nccl)
    modules = [module for name, module in sys.modules.items() if name.startswith("torch.cuda")]
    for name, value in api.public().items():
        for module in modules:
            if name in vars(module):
                setattr(module, name, value)
    vars(torch._C).update(api.native())
    torch.Stream, torch.Event = Stream, Event
    torch.Generator = GeneratorType("Generator", (), {"__module__": "torch"})
    torch.Tensor.record_stream = nothing  # its argument is parsed before any mode is asked
    torch.version.cuda = torch.version.cuda or CUDA_VERSION
    torch.cuda.profiler.start = torch.cuda.profiler.stop = nothing
    torch.cuda.nccl.version = lambda: NCCL_VERSION
    torch._C._set_sdp_use_math = nothing  # it stands for whichever kernel the program asks for
    torch.backends.cudnn.version = lambda: CUDNN_VERSION
    torch.backends.cuda.is_built = lambda: True
    torch.backends.cudnn.is_acceptable = lambda tensor: False

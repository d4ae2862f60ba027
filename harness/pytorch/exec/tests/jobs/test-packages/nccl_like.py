"""A backend for CPUs that treats the host as PyTorch's NCCL backend does. Gloo moves the data.

- A call is only queued, and a synchronous one returns no Work. `Work.wait` blocks a stream and not
  the host. A barrier blocks inside the call, and so do the first call on each communicator
  and destroy_process_group.
- A communicator runs its calls in order. A lone message has that of its pair, and no tag.
- The host spins, in C, when it reads a value or touches a buffer that is in flight.
- While a graph is captured, reading a value and asking an event are errors.

It has one stream, and takes the place of `torch.cpu`'s events. It needs PyTorch 2.9 or later.
It sees buffers through a dispatch mode, from which the probe hides. So it cannot serve the extra
runs of a job with DTensors, where the probe gathers them itself.

By the name of its folder, the probe takes it for a library and not for the user's code.
"""

import _thread
import collections
import contextlib
import ctypes
import functools
import queue
import threading
import warnings

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

NAME = "nccl_like"
libc = ctypes.CDLL(None)
stream = []  # the operations that it has been made to wait for
in_flight = []
by_work = {}
# If gloo's thread freed one of these, it would want the GIL under a lock that the next call needs.
latest_results = collections.deque(maxlen=256)
queues = {}  # by communicator
batch = None  # the calls of an open one
is_capturing = False


def forbid_in_capture(deed):
    if is_capturing:
        raise RuntimeError(f"{deed} is not permitted while a stream is capturing")


def storages_in(tree):
    tensors = (x for x in tree_leaves(tree) if type(x) in (torch.Tensor, torch.nn.Parameter))
    return {x.untyped_storage().data_ptr() for x in tensors if x.layout == torch.strided} - {0}


class Operation:
    def __init__(self, calls):
        self.calls = calls  # of (kernel, keys, arguments)
        self.storages = storages_in([arguments for _, _, arguments in calls])
        self.earlier = [operation for operation in stream if not operation.ended.is_set()]
        self.ended = threading.Event()
        self.spinlock = ctypes.c_int()
        libc.pthread_spin_init(ctypes.byref(self.spinlock), 0)
        libc.pthread_spin_lock(ctypes.byref(self.spinlock))

    def run(self):
        for operation in self.earlier:
            operation.ended.wait()
        with torch.no_grad():
            results = [
                kernel.call_boxed(keys, *arguments) for kernel, keys, arguments in self.calls
            ]
            latest_results.append(results)
            for result in results:
                block(dist.Work.unbox(result[-1] if isinstance(result, tuple) else result))
        self.calls = self.earlier = None
        self.ended.set()
        libc.pthread_spin_unlock(ctypes.byref(self.spinlock))


def serve(operations):
    while True:
        operations.get().run()


def spin_until_ended(operations):
    for operation in list(operations):
        libc.pthread_spin_lock(ctypes.byref(operation.spinlock))
        libc.pthread_spin_unlock(ctypes.byref(operation.spinlock))
    for pending in stream, in_flight:
        pending[:] = [operation for operation in pending if not operation.ended.is_set()]


def meet(key, ranks):
    store = dist.distributed_c10d._get_default_store()
    store.set(f"{key} {dist.get_rank()}", "")
    store.wait([f"{key} {rank}" for rank in ranks])


def launch(group, peer, calls, tensors):
    """Returns the operation, and a Work whose future is complete at once, as NCCL's is."""
    members = dist.get_process_group_ranks(group)
    pair = members if peer is None else sorted({dist.get_rank(), members[peer]})
    communicator = f"{group.group_name} {pair} {peer is None}"
    if communicator not in queues:
        meet(communicator, pair)
        queues[communicator] = queue.SimpleQueue()
        _thread.start_new_thread(serve, (queues[communicator],))  # unlisted, as a thread of C++ is
    operation = Operation(calls)
    in_flight.append(operation)
    queues[communicator].put(operation)
    future = torch.futures.Future()
    future.set_result(tensors)
    work = torch._C._distributed_c10d._create_work_from_future(future)
    by_work[work] = operation
    return operation, work


def queue_operator(library, name):
    schema = getattr(torch.ops.c10d, name).default._schema
    names = [argument.name for argument in schema.arguments]
    original = torch.library.get_kernel(f"c10d::{name}", "CPU")

    def kernel(keys, *arguments):
        call = dict(zip(names, arguments, strict=False))
        group = dist.ProcessGroup.unbox(call["process_group"])
        if NAME not in dist.get_backend_config(group):
            return original.call_boxed(keys, *arguments)
        if "tag" in call:
            call["tag"] = 0
        calls, work = [(original, keys, [*call.values()])], None
        if batch is not None:
            batch.extend(calls)
        elif not is_capturing:
            peer = call.get("dst", call.get("src"))
            operation, work = launch(group, peer, calls, tree_leaves(arguments[0]))
            if not call.get("async_op", True):
                stream.append(operation)
                work = None
                spin_until_ended(stream if name == "barrier" else [])
        boxed = dist.Work.boxed(work)
        return (arguments[0], boxed) if len(schema.returns) == 2 else boxed

    if schema.returns:
        library.impl(name, kernel, "CPU", with_keyset=True)


class Event:
    def record(self, _stream=None):
        self.operations = list(stream)

    def query(self):
        forbid_in_capture("cudaEventQuery")
        return all(operation.ended.is_set() for operation in self.operations)

    def wait(self, _stream=None):
        pass

    def synchronize(self):
        spin_until_ended(self.operations)


class Device(TorchDispatchMode):
    """A GPU would queue the kernel. Here it runs at once, so the host waits for its operands."""

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if any(kind.__name__ in ("DTensor", "AsyncCollectiveTensor") for kind in types):
            return NotImplemented  # so that the calls on their plain parts come here
        if in_flight and function.namespace != "c10d" and not function.is_view:
            touched = storages_in((arguments, named))
            needed = [operation for operation in in_flight if operation.storages & touched]
            only_wraps = "_wrap_tensor" in function.name()
            stream.extend([] if only_wraps else needed)
            spin_until_ended([] if only_wraps or "wait_tensor" in function.name() else needed)
        return function(*arguments, **(named or {}))


def replace(owner, name, make):
    """Puts `make(original)` beneath any of the probe's wrappers, where PyTorch's own code is."""
    outer, function = None, getattr(owner, name)
    while "rankle_probe" in getattr(getattr(function, "__code__", None), "co_filename", ""):
        outer, function = function, function.__wrapped__
    if outer:
        cell = outer.__closure__[outer.__code__.co_freevars.index("function")]
        outer.__wrapped__ = cell.cell_contents = make(function)
    else:
        setattr(owner, name, make(function))
    return function


def reading(original):
    def read(tensor, *arguments):
        forbid_in_capture("reading a value")
        spin_until_ended(stream)
        return original(tensor, *arguments)

    return read


def wait(original, work, *arguments):
    if work not in by_work:
        return original(work, *arguments)
    stream.append(by_work[work])
    return True


def is_completed(original, work):
    forbid_in_capture("cudaEventQuery")
    return by_work[work].ended.is_set() if work in by_work else original(work)


def open_batch(_original, _group, _device):
    global batch
    batch = []


def close_batch(_original, group, _device):
    global batch
    calls, batch = batch, None
    return launch(group, None, calls, [])[1]


def set_capturing(value, *_arguments, **_named):
    global is_capturing
    is_capturing = value


def method(function):
    return lambda original: lambda *arguments: function(original, *arguments)


def destroy(original, *arguments):
    spin_until_ended(in_flight)
    with contextlib.suppress(dist.DistError):  # a peer that has exited has taken the store along
        meet("destroy", range(dist.get_world_size()))
    return original(*arguments)


library = torch.library.Library("c10d", "IMPL")
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # that a kernel is overridden
    for qualified in torch._C._dispatch_get_all_op_names():
        if qualified.startswith("c10d::") and "process_group" in str(
            torch._C._get_schema(qualified, "")
        ):
            queue_operator(library, qualified[len("c10d::") :])

block = replace(dist.Work, "wait", method(wait))
replace(dist.Work, "is_completed", method(is_completed))
replace(dist.ProcessGroup, "_start_coalescing", method(open_batch))
replace(dist.ProcessGroup, "_end_coalescing", method(close_batch))
replace(dist, "destroy_process_group", method(destroy))
for reader in "item", "tolist", "cpu", "__float__", "__bool__":
    replace(torch.Tensor, reader, reading)
dist.ProcessGroupGloo.supports_coalescing = True
dist.Backend.register_backend(NAME, dist.ProcessGroupGloo, devices=["cpu"])
torch.cpu.Event = Event
torch.cpu.synchronize = lambda *_device: spin_until_ended(in_flight)

torch.cuda.is_current_stream_capturing = lambda: is_capturing
torch.cuda.CUDAGraph.__new__ = lambda kind: object.__new__(kind)
torch.cuda.CUDAGraph.__init__ = lambda graph: None
torch.cuda.CUDAGraph.__del__ = lambda graph: None
replace(torch.cuda.CUDAGraph, "capture_begin", lambda _: functools.partial(set_capturing, True))
replace(torch.cuda.CUDAGraph, "capture_end", lambda _: functools.partial(set_capturing, False))
Device().__enter__()

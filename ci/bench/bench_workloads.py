"""bench_workloads.py FOLDER: writes the benchmark's three large workloads, one folder each.

A GPU runner may have nothing but PyTorch, so this writes both formats without their packages.
"""

import ctypes
import json
import os
import struct
import sys
from pathlib import Path

import torch
from bench_model import Model, Spec, Workload
from torch import Tensor

STEPS = 4
TENSORS = "tensors.safetensors"
SGD = {"type": "sgd", "lr": 0.01, "momentum": 0.9}
ADAMW = {"type": "adamw", "lr": 0.001}


def layer(kind: str, **options: int) -> Spec:
    return {"type": kind, **options}


def dense(kind: str, inputs: int, outputs: int, **options: int) -> Spec:
    return {"type": kind, "in": inputs, "out": outputs, **options}


def mlp(width: int) -> list[Spec]:
    layers = []
    for inputs in (784, width, width):
        layers += [dense("linear", inputs, width), layer("relu")]
    return [*layers, dense("linear", width, 10)]


def convnet() -> list[Spec]:
    layers = []
    for inputs, outputs, stride in ((3, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2)):
        convolution = dense("conv2d", inputs, outputs, kernel=3, stride=stride, padding=1)
        layers += [convolution, layer("batchnorm", features=outputs), layer("relu")]
    return [*layers, layer("mean_pool"), dense("linear", 128, 10)]


def transformer(dim: int) -> list[Spec]:
    def residual(*inner: Spec) -> list[Spec]:
        return [layer("push_skip"), layer("layernorm", dim=dim), *inner, layer("add_skip")]

    layers = [
        layer("embedding", count=1000, dim=dim),
        layer("axial_position", rows=8, columns=16, dim=dim),
    ]
    for _ in range(4):
        layers += residual(layer("attention", dim=dim, heads=4, causal=True))
        layers += residual(
            dense("linear", dim, 4 * dim), layer("gelu"), dense("linear", 4 * dim, dim)
        )
    return [*layers, layer("layernorm", dim=dim), dense("linear", dim, 1000)]


def large_workloads(narrowing: int = 1) -> dict[str, Workload]:
    """`narrowing` divides their widths and their batches."""

    def workload(layers: list[Spec], optimizer: Spec, x: Tensor, y: Tensor) -> Workload:
        spec = {
            "model": layers,
            "loss": "cross_entropy",
            "optimizer": optimizer,
            "tensors": TENSORS,
        }
        rows = max(x.shape[1] // narrowing, 1)
        return Workload(spec, Model(layers).state_dict(), x[:, :rows], y[:, :rows])

    torch.manual_seed(0)
    rows = torch.randn(STEPS, 128, 784), torch.randint(10, (STEPS, 128))
    images = torch.randn(STEPS, 64, 3, 32, 32), torch.randint(10, (STEPS, 64))
    texts = torch.randint(1000, (STEPS, 8, 128)), torch.randint(1000, (STEPS, 8, 128))
    return {
        "mlp-10m": workload(mlp(2048 // narrowing), SGD, *rows),
        "convnet-32x32": workload(convnet(), SGD, *images),
        "transformer-256": workload(transformer(256 // narrowing), ADAMW, *texts),
    }


def write(folder: Path, workload: Workload) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "workload.yaml").write_text(json.dumps(workload.spec))
    header, data = {}, bytearray()
    for name, tensor in {**workload.state, "x": workload.x, "y": workload.y}.items():
        values, start = tensor.contiguous(), len(data)
        data += ctypes.string_at(values.data_ptr(), values.nbytes)
        dtype = {torch.float32: "F32", torch.int64: "I64"}[tensor.dtype]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    (folder / TENSORS).write_bytes(len(text).to_bytes(8, "little") + text + data)


def second_loss(path: Path) -> float:
    """From what `rankle train` wrote."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        file.seek(header["loss"]["data_offsets"][0], os.SEEK_CUR)
        return float(struct.unpack("<2f", file.read(8))[1])


if __name__ == "__main__":
    for name, large in large_workloads().items():
        write(Path(sys.argv[1], name), large)

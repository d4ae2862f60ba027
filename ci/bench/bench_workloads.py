"""bench_workloads.py FOLDER: writes the benchmark's three large workloads, one folder each."""

import sys
from pathlib import Path

import torch
import yaml
from bench_model import Model, Spec
from safetensors.torch import save_file
from torch import Tensor

STEPS = 4
SGD = {"type": "sgd", "lr": 0.01, "momentum": 0.9}
ADAMW = {"type": "adamw", "lr": 0.001}


def layer(kind: str, **options: int) -> Spec:
    return {"type": kind, **options}


def dense(kind: str, inputs: int, outputs: int, **options: int) -> Spec:
    return {"type": kind, "in": inputs, "out": outputs, **options}


def mlp() -> list[Spec]:
    layers = []
    for inputs in (784, 2048, 2048):
        layers += [dense("linear", inputs, 2048), layer("relu")]
    return [*layers, dense("linear", 2048, 10)]


def convnet() -> list[Spec]:
    layers = []
    for inputs, outputs, stride in ((3, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2)):
        convolution = dense("conv2d", inputs, outputs, kernel=3, stride=stride, padding=1)
        layers += [convolution, layer("batchnorm", features=outputs), layer("relu")]
    return [*layers, layer("mean_pool"), dense("linear", 128, 10)]


def transformer(dim: int = 256) -> list[Spec]:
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


def write(folder: Path, layers: list[Spec], optimizer: Spec, x: Tensor, y: Tensor) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = "tensors.safetensors"
    spec = {"model": layers, "loss": "cross_entropy", "optimizer": optimizer, "tensors": tensors}
    (folder / "workload.yaml").write_text(yaml.safe_dump(spec))
    save_file({**Model(layers).state_dict(), "x": x, "y": y}, folder / tensors)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    rows = torch.randn(STEPS, 128, 784), torch.randint(10, (STEPS, 128))
    write(folder / "mlp-10m", mlp(), SGD, *rows)
    images = torch.randn(STEPS, 64, 3, 32, 32), torch.randint(10, (STEPS, 64))
    write(folder / "convnet-32x32", convnet(), SGD, *images)
    texts = torch.randint(1000, (STEPS, 8, 128)), torch.randint(1000, (STEPS, 8, 128))
    write(folder / "transformer-256", transformer(), ADAMW, *texts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""A workload as PyTorch modules, for the layers that the benchmark's workloads have."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Spec = dict[str, Any]


class AxialPosition(nn.Module):
    def __init__(self, rows: int, columns: int, dim: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList([torch.randn(rows, 1, dim), torch.randn(1, columns, dim)])

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.weights[0] + self.weights[1]).flatten(0, 1)[: x.shape[1]]


class SelfAttention(nn.MultiheadAttention):
    def __init__(self, dim: int, heads: int, causal: bool) -> None:
        super().__init__(dim, heads, batch_first=True)
        self.causal = causal

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[1]
        future = x.new_ones(length, length, dtype=torch.bool).triu(1) if self.causal else None
        options = {"attn_mask": future, "is_causal": self.causal, "need_weights": False}
        return super().forward(x, x, x, **options)[0]


def make_layer(spec: Spec) -> nn.Module:
    bias = spec.get("bias", True)
    match spec["type"]:
        case "linear":
            return nn.Linear(spec["in"], spec["out"], bias=bias)
        case "conv2d":
            window = spec["kernel"], spec.get("stride", 1), spec.get("padding", 0)
            return nn.Conv2d(spec["in"], spec["out"], *window, bias=bias)
        case "batchnorm":
            return nn.BatchNorm2d(spec["features"])
        case "layernorm":
            return nn.LayerNorm(spec["dim"])
        case "embedding":
            return nn.Embedding(spec["count"], spec["dim"])
        case "axial_position":
            return AxialPosition(spec["rows"], spec["columns"], spec["dim"])
        case "attention":
            return SelfAttention(spec["dim"], spec["heads"], spec.get("causal", False))
        case "mean_pool":
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        case "push_skip" | "add_skip" | "concat_skip":
            return nn.Identity()
    return {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}[spec["type"]]()


class Model(nn.ModuleList):
    def __init__(self, layers: list[Spec], make: Callable[[Spec], nn.Module] = make_layer) -> None:
        super().__init__(make(layer) for layer in layers)
        self.kinds = [layer["type"] for layer in layers]
        for module, layer in zip(self, layers, strict=True):
            if "tie" in layer:
                module.weight = self[layer["tie"]].weight

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for kind, module in zip(self.kinds, self, strict=True):
            if kind == "push_skip":
                skips.append(x)
            elif kind == "add_skip":
                x = skips.pop() + x
            elif kind == "concat_skip":
                x = torch.cat([skips.pop(), x], dim=1)
            else:
                x = module(x)
        return x


class Workload(NamedTuple):
    spec: Spec
    state: dict[str, Tensor]
    x: Tensor  # [steps, batch, ...], like y
    y: Tensor


def model_and_optimizer(workload: Workload, device: str) -> tuple[Model, torch.optim.Optimizer]:
    model = Model(workload.spec["model"])
    model.load_state_dict(workload.state)
    options = dict(workload.spec["optimizer"])
    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[options.pop("type")]
    return model, kind(model.to(device).parameters(), **options)

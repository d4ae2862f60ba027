#!/usr/bin/env python3
"""Write the tensors and the expected result of a workload whose inputs are tokens.

    make_token_workload.py FOLDER

The folder has its workload.yaml already. A seed on which routing is too close to call is left out.
"""

import itertools
import sys
from pathlib import Path

import torch
import yaml
from pytorch_reference import IGNORED_TARGET, Model, make_layer, train
from safetensors.torch import save_file

STEPS, BATCH, LENGTH = 4, 10, 8


def write_tensors(folder: Path, seed: int) -> None:
    torch.manual_seed(seed)
    layers = yaml.safe_load((folder / "workload.yaml").read_text())["model"]
    state = {
        name: tensor.clone() for name, tensor in Model(layers, make_layer).state_dict().items()
    }
    x, y = torch.randint(layers[0]["count"], (2, STEPS, BATCH, LENGTH))
    y[torch.rand(y.shape) < 0.2] = IGNORED_TARGET
    save_file({**state, "x": x.clone(), "y": y.clone()}, folder / "tensors.safetensors")


def main(folder: Path) -> None:
    for seed in itertools.count():
        write_tensors(folder, seed)
        try:
            save_file(train(folder / "workload.yaml", "dp=1"), folder / "expected-0.safetensors")
            return
        except ValueError as reason:
            print(f"seed {seed}: {reason}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))

"""bench.py BUILD [PART...]: times Rankle beside PyTorch, as docs/performance.md describes.

Run it with a Python that has PyTorch. The parts are process, cell, steps, matrix, ranks and growth.
A missed target is only printed. A run that fails ends the benchmark.
"""

import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from bench_workloads import second_loss

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE.parent.parent / "workloads"
MLP = WORKLOADS / "mlp/workload.yaml"
SMALL = ("mlp", "conv-localbn", "transformer", "unet")  # PyTorch's SyncBatchNorm needs a GPU
LARGE = ("mlp-10m", "convnet-32x32", "transformer-256")
ROUNDS = 3
PEER_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONDONTWRITEBYTECODE": "1",
}

Command = list[object]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(command: Command) -> str:
    words = [str(word) for word in command]
    settings = PEER_SETTINGS if words[0] == sys.executable else {}
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | settings)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def records(command: Command) -> list[dict[str, Any]]:
    return [json.loads(line) for line in run(command).splitlines()]


def seconds_of(command: Command) -> float:
    start = time.perf_counter()
    run(command)
    return time.perf_counter() - start


def torchrun(ranks: int, *words: object) -> Command:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    return [*launcher, *address, HERE / "bench_peer.py", "processes", *words]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def label(cost: Cost) -> str:
    return f"{duration(cost.seconds)}, {cost.megabytes:.0f} MB"


def row(*cells: str) -> None:
    print("{:<42} {:>17} {:>17} {:>13}  {:<14} {}".format(*cells).rstrip(), flush=True)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def compare(work: str, own: float, peer: float, target: int) -> None:
    ratio = peer / own
    figures = duration(own), duration(peer), f"{ratio:.{2 if ratio < 10 else 0}f}x"
    row(work, *figures, f"{target}x", verdict(ratio >= target))


def compare_growth(work: str, small: Cost, large: Cost, most: int) -> None:
    ratios = large.seconds / small.seconds, large.megabytes / small.megabytes
    growth = "{:.1f}x, {:.1f}x".format(*ratios)
    row(work, label(large), label(small), growth, f"at most {most}x", verdict(max(ratios) <= most))


class Bench:
    def __init__(self, build: Path, scratch: Path) -> None:
        self.build, self.scratch = build, scratch
        self.trained = scratch / "trained.safetensors"

    def train(self, workload: Path, *options: object) -> Command:
        return [self.build / "rankle", "train", workload, "--out", self.trained, *options]

    def cells(self, *options: object, program: str = "rankle") -> Command:
        return [self.build / program, "run", "--db", self.scratch / "bench.db", *options]

    def sync_batchnorm(self, ranks: int) -> Command:
        case = "syncbn-uses-local-count-for-every-peer"
        topology = f"dp={ranks},batch={2 * ranks}"
        return self.cells(case, "--variant", "fixed", "--topology", topology, "--fail-on-skip")

    def cost(self, command: Command) -> Cost:
        peak = self.scratch / "peak"
        timed = ["/usr/bin/time", "--format=%M", f"--output={peak}", *command]
        seconds = median(seconds_of(timed) for _ in range(ROUNDS))
        return Cost(seconds, int(peak.read_text()) * 1024 / 1e6)

    def process(self) -> None:
        peer = median(seconds_of(torchrun(4, MLP, 1)) for _ in range(ROUNDS))
        own = median(seconds_of(self.train(MLP, "--topology", "dp=4")) for _ in range(100))
        compare("Whole process: mlp at dp=4", own, peer, 1000)

    def cell(self) -> None:
        peer = records([sys.executable, HERE / "bench_peer.py", "threads", MLP, 4, 31])[0][
            "seconds"
        ]
        options = "--variant", "fixed", "--seeds", 200, "-j", 1, "--json"
        cells = records(self.cells(*options, program="rankle-with-bench-case"))
        compare("The same as one checked cell", median(c["seconds"] for c in cells), peer, 20)

    def steps(self) -> None:
        run([sys.executable, HERE / "bench_workloads.py", self.scratch])
        epochs = {WORKLOADS / name / "workload.yaml": 50 for name in SMALL}
        epochs |= {self.scratch / name / "workload.yaml": 3 for name in LARGE}
        own: dict[Path, list[float]] = {path: [] for path in epochs}
        peer: dict[Path, list[float]] = {path: [] for path in epochs}
        for _ in range(ROUNDS):
            results = records(torchrun(2, *(word for pair in epochs.items() for word in pair)))
            for path, result in zip(epochs, results, strict=True):
                options = "--topology", "dp=2", "--backend", "mpi", "--epochs", epochs[path]
                own[path].append(records(self.train(path, *options, "--json"))[0]["step_seconds"])
                peer[path].append(result["seconds"])
                if not math.isclose(second_loss(self.trained), result["loss"], rel_tol=1e-4):
                    sys.exit(f"Rankle and PyTorch disagree on the loss of {path}.")
        for path in epochs:
            name = path.parent.name
            times = median(own[path]), median(peer[path])
            compare(f"A step at dp=2 under mpi: {name}", *times, 10 if name in SMALL else 1)

    def matrix(self) -> None:
        seconds = self.cost(self.cells()).seconds
        row("The default matrix under sim", duration(seconds), "", "", "5 s", verdict(seconds <= 5))

    def ranks(self) -> None:
        small = self.cost(self.sync_batchnorm(1024))
        met = verdict(small.seconds <= 1 and small.megabytes <= 500)
        row("A SyncBatchNorm cell on 1,024 ranks", label(small), "", "", "1 s, 500 MB", met)
        row("", "", "", "", "", "")
        row("Growth in time and memory", "Larger", "Smaller", "Ratio", "Target", "")
        large = self.cost(self.sync_batchnorm(8192))
        compare_growth("That cell on 8,192 ranks, and on 1,024", small, large, 12)

    def growth(self) -> None:
        jobs: dict[str, Callable[[int], Command]] = {
            "Ranks: that cell on 3,000, and on 300": lambda n: self.sync_batchnorm(300 * n),
            "Steps: 10,000 of mlp at dp=4, and 1,000": lambda n: self.train(
                MLP, "--topology", "dp=4", "--epochs", 250 * n
            ),
            "Cells: the matrix on 10 seeds, and on 1": lambda n: self.cells("--seeds", n),
        }
        for work, job in jobs.items():
            compare_growth(work, self.cost(job(1)), self.cost(job(10)), 10)


def main(words: list[str]) -> None:
    parts = ["process", "cell", "steps", "matrix", "ranks", "growth"]
    if not words or not set(words[1:]) <= set(parts):
        sys.exit(__doc__)
    row("Work", "Rankle", "PyTorch", "Ratio", "Target", "")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(words[0]).resolve(), Path(scratch))
        for part in words[1:] or parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main(sys.argv[1:])

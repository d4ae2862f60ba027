"""bench.py BUILD [PART...]: times Rankle beside PyTorch, as docs/performance.md describes.

Run it with a Python that has PyTorch. The parts are process, cell, steps, matrix, ranks, layers and
growth. A missed target is only printed. A run that is refused or fails costs its own row, and the
benchmark then exits 1 at its end.
"""

import contextlib
import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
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
LONG_SECONDS = 15  # a run that takes longer is not repeated
DEEP_TOPOLOGIES = ("dp=4", "dp=2,pp=2,accum=2", "dp=2,tp=2", "dp=4,zero=3")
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


class Failure(Exception):
    """Why a row has no figure."""


def run(command: Command) -> str:
    words = [str(word) for word in command]
    settings = PEER_SETTINGS if words[0] == sys.executable else {}
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | settings)
    if done.returncode != 0:
        output = done.stdout[-1000:] + done.stderr[-1000:]
        raise Failure(f"{' '.join(words)} exited {done.returncode}:\n{output}")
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


def row(work: str, *figures: str, target: str = "", outcome: str = "") -> None:
    columns = "".join(f"{figure:>18}" for figure in figures)
    print(f"{work:<44}{columns:<54}  {target:<14} {outcome}".rstrip(), flush=True)


def heading(title: str, *columns: str) -> None:
    print()
    row(title, *columns, target="Target")


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def compare(work: str, own: float, peer: float, target: float) -> None:
    ratio = peer / own
    figures = duration(own), duration(peer), f"{ratio:.{2 if ratio < 10 else 0}f}x"
    row(work, *figures, target=f"{target}x", outcome=verdict(ratio >= target))


def compare_growth(work: str, small: Cost, large: Cost, most: int) -> None:
    ratios = large.seconds / small.seconds, large.megabytes / small.megabytes
    figures = label(small), label(large), "{:.1f}x, {:.1f}x".format(*ratios)
    row(work, *figures, target=f"at most {most}x", outcome=verdict(max(ratios) <= most))


def hold_to(work: str, cost: Cost, seconds: int, megabytes: int | None = None) -> None:
    target = f"{seconds} s, {megabytes} MB" if megabytes else f"{seconds} s"
    met = cost.seconds <= seconds and cost.megabytes <= (megabytes or math.inf)
    row(work, label(cost), target=target, outcome=verdict(met))


class Bench:
    def __init__(self, build: Path, scratch: Path) -> None:
        self.build, self.scratch = build, scratch
        self.trained = scratch / "trained.safetensors"
        self.costs: dict[tuple[object, ...], Cost] = {}  # by command, since rows share some
        self.failed = False

    @contextlib.contextmanager
    def measuring(self, work: str) -> Iterator[str]:
        try:
            yield work
        except Failure as failure:
            self.failed = True
            row(work, outcome="FAILED")
            print(failure, file=sys.stderr, flush=True)

    def train(self, workload: Path, *options: object) -> Command:
        return [self.build / "rankle", "train", workload, "--out", self.trained, *options]

    def cells(self, *options: object, program: str = "rankle") -> Command:
        return [self.build / program, "run", "--db", self.scratch / "bench.db", *options]

    def clean_cell(self, case: str, topology: str, program: str) -> Command:
        options = "--variant", "fixed", "--topology", topology, "--fail-on-skip", "--timeout", 300
        return self.cells(case, *options, program=program)

    def bench_cell(self, case: str, topology: str) -> Command:
        return self.clean_cell(case, topology, "rankle-with-bench-case")

    def sync_batchnorm(self, ranks: int) -> Command:
        topology = f"dp={ranks},batch={2 * ranks}"
        return self.clean_cell("syncbn-uses-local-count-for-every-peer", topology, "rankle")

    def cost(self, command: Command) -> Cost:
        if tuple(command) not in self.costs:
            peak = self.scratch / "peak"
            timed = ["/usr/bin/time", "--format=%M", f"--output={peak}", *command]
            times = [seconds_of(timed)]
            if times[0] <= LONG_SECONDS:
                times += [seconds_of(timed) for _ in range(ROUNDS - 1)]
            self.costs[tuple(command)] = Cost(median(times), int(peak.read_text()) * 1024 / 1e6)
        return self.costs[tuple(command)]

    def limit(self, work: str, job: Command, seconds: int, megabytes: int | None = None) -> None:
        with self.measuring(work):
            hold_to(work, self.cost(job), seconds, megabytes)

    def grow(self, work: str, small: Command, large: Command, most: int) -> None:
        with self.measuring(work):
            compare_growth(work, self.cost(small), self.cost(large), most)

    def process(self) -> None:
        with self.measuring("Whole process: mlp at dp=4") as work:
            peer = median(seconds_of(torchrun(4, MLP, 1)) for _ in range(ROUNDS))
            own = median(seconds_of(self.train(MLP, "--topology", "dp=4")) for _ in range(100))
            compare(work, own, peer, 1000)

    def cell(self) -> None:
        with self.measuring("A checked cell: mlp at dp=4") as work:
            (peer,) = records([sys.executable, HERE / "bench_peer.py", "threads", MLP, 4, 31])
            cells = records([*self.bench_cell("mlp", "dp=4"), "--seeds", 200, "-j", 1, "--json"])
            compare(work, median(cell["seconds"] for cell in cells), peer["seconds"], 25)

    def own_step(self, workload: Path, epochs: int, peer_loss: float) -> float:
        options = "--topology", "dp=2", "--backend", "mpi", "--epochs", epochs, "--json"
        (result,) = records(self.train(workload, *options))
        if not math.isclose(second_loss(self.trained), peer_loss, rel_tol=1e-4):
            raise Failure(f"Rankle and PyTorch disagree on the loss of {workload}.")
        return float(result["step_seconds"])

    def steps_of(self, folder: Path, names: tuple[str, ...], epochs: int, target: float) -> None:
        """Rankle and PyTorch take turns, so that both meet the machine's slow minutes."""
        paths = {name: folder / name / "workload.yaml" for name in names}
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
        for turn in range(ROUNDS):
            peers = records(torchrun(2, *(word for p in paths.values() for word in (p, epochs))))
            for name, peer in zip(names, peers, strict=True):
                if len(times[name]) == turn:  # or else it has failed
                    with self.measuring(f"A step at dp=2 under mpi: {name}") as work:
                        own = self.own_step(paths[name], epochs, peer["loss"])
                        times[name].append((own, peer["seconds"]))
                        if turn == ROUNDS - 1:
                            owns, theirs = zip(*times[name], strict=True)
                            compare(work, median(owns), median(theirs), target)

    def steps(self) -> None:
        with self.measuring("The steps of the small workloads"):
            self.steps_of(WORKLOADS, SMALL, 50, 10)
        with self.measuring("The steps of the large workloads"):
            run([sys.executable, HERE / "bench_workloads.py", self.scratch])
            self.steps_of(self.scratch, LARGE, 3, 1.3)

    def matrix(self) -> None:
        self.limit("The default matrix", self.cells(), 4)

    def ranks(self) -> None:
        self.limit("A SyncBatchNorm cell on 1,024 ranks", self.sync_batchnorm(1024), 1, 500)
        self.limit("The same on 16,384 ranks", self.sync_batchnorm(16384), 10, 800)
        jobs = self.sync_batchnorm(16384), self.sync_batchnorm(131072)
        self.grow("The same on 16,384 and 131,072 ranks", *jobs, 10)

    def layers(self) -> None:
        for topology in DEEP_TOPOLOGIES:
            small, large = (self.bench_cell(f"layers-{n}", topology) for n in (1000, 10000))
            self.grow(f"1,000 and 10,000 layers: {topology}", small, large, 11)

    def growth(self) -> None:
        short, long = (self.train(MLP, "--topology", "dp=4", "--epochs", n) for n in (250, 2500))
        self.grow("1,000 and 10,000 steps of mlp at dp=4", short, long, 10)
        self.grow("The matrix on 1 and 10 seeds", self.cells(), self.cells("--seeds", 10), 10)


def main(words: list[str]) -> None:
    tables = {
        ("Compared with PyTorch", "Rankle", "PyTorch", "Ratio"): ("process", "cell", "steps"),
        ("Time and memory under sim", "Cost", "The larger job", "Ratios"): (
            "matrix",
            "ranks",
            "layers",
            "growth",
        ),
    }
    known = {part for parts in tables.values() for part in parts}
    wanted = set(words[1:]) or known
    if not words or not wanted <= known:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(words[0]).resolve(), Path(scratch))
        for titles, parts in tables.items():
            if wanted.intersection(parts):
                heading(*titles)
            for part in parts:
                if part in wanted:
                    getattr(bench, part)()
    sys.exit(bench.failed)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Measures what `rankle exec` costs beside the same job without it, cold and on two ranks."""

import argparse
import contextlib
import functools
import json
import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

SCRIPT = Path(__file__).resolve().with_name("bench_exec_job.py")
FIRST_STEPS = 16  # the probe looks at these most closely


class Job(NamedTuple):
    layers: int
    width: int
    steps: int

    def command(self) -> list[str]:
        return [sys.executable, str(SCRIPT), *map(str, self)]


class Jobs(NamedTuple):
    tiny: Job
    deep: Job  # this and the next get as many layers as make a step take `step_ms`
    wide: Job
    short: Job  # it also runs ten times as long
    large: Job  # 100M parameters
    virtual: Job
    step_ms: float
    rounds: int


FULL = Jobs(
    Job(1, 16, 8),
    Job(10, 160, 150),
    Job(3, 320, 150),
    Job(1, 16, 150),
    Job(8, 1024, 2),
    Job(4, 256, 100),
    100,
    rounds=5,
)
QUICK = Jobs(
    Job(1, 16, 2),
    Job(1, 16, 20),
    Job(1, 32, 20),
    Job(1, 16, 3),
    Job(1, 32, 2),
    Job(1, 16, 3),
    1,
    rounds=1,
)


@dataclass
class Run:
    seconds: float
    step_seconds: list[float]  # this and the next two are rank 0's, in the user's own run
    parameters: int
    peak_kib: int
    checked: list[str] = field(default_factory=list)
    rankle_peak_kib: int = 0
    any_rank_peak_kib: int = 0  # the extra runs included


def read_run(seconds: float, output: str) -> Run:
    report = next(line for line in output.splitlines() if line.startswith('{"step_seconds"'))
    return Run(seconds, **json.loads(report))


def run_bare(job: Job) -> Run:
    """Gives the ranks those variables of Rankle's that bear on their time."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    variables = {
        "OMP_NUM_THREADS": "1",
        **os.environ,
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    start = time.perf_counter()
    ranks = [
        subprocess.Popen(
            job.command(), env={**variables, "RANK": rank}, stdout=subprocess.PIPE, text=True
        )
        for rank in ("0", "1")
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        sys.exit(f"This failed: {' '.join(job.command())}")
    return read_run(time.perf_counter() - start, outputs[0])


def peaks_under(root: int) -> dict[int, tuple[bool, int]]:
    """For a process and its descendants: whether each is a Python, and its peak so far in KiB."""
    statuses = {}
    for path in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):  # it has just ended
            lines = (line.partition(":") for line in path.read_text().splitlines())
            statuses[int(path.parent.name)] = {key: value for key, _, value in lines}
    peaks, family = {}, [root]
    for process in family:
        family += [child for child, status in statuses.items() if int(status["PPid"]) == process]
        with contextlib.suppress(OSError, KeyError):
            is_python = os.path.samefile(f"/proc/{process}/exe", sys.executable)
            peaks[process] = (is_python, int(statuses[process]["VmHWM"].split()[0]))
    return peaks


def run_checked(rankle: Path, job: Job, *options: str, watch_memory: bool = False) -> Run:
    """Watching memory takes processor time, so a timed run does without it."""
    command = [str(rankle), "exec", "--json", *options, "--", *job.command()]
    peaks: dict[int, tuple[bool, int]] = {}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output)
        while watch_memory and process.poll() is None:
            peaks.update(peaks_under(process.pid))
            time.sleep(0.1)
        status = process.wait()
        seconds = time.perf_counter() - start
        output.seek(0)
        cell = output.read()
        if status != 0:
            sys.exit(f"{cell}This failed: {' '.join(command)}")
        log = Path(folder, "rankle-logs", SCRIPT.name, "world-2", "rank-0.log")
        run = read_run(seconds, log.read_text())
    run.checked = json.loads(cell)["checked"]
    run.rankle_peak_kib = max(
        (kib for is_python, kib in peaks.values() if not is_python), default=0
    )
    run.any_rank_peak_kib = max((kib for is_python, kib in peaks.values() if is_python), default=0)
    return run


@functools.cache
def with_steps_of(step_ms: float, job: Job) -> Job:
    """Machines differ in speed, and the probe's share of a step depends on how long that is."""
    trial = run_bare(job._replace(steps=2 * FIRST_STEPS))
    share = step_ms / (1000 * statistics.median(trial.step_seconds[FIRST_STEPS:]))
    return job._replace(layers=math.ceil(share * job.layers))


@functools.cache
def interleave(rankle: Path, job: Job, rounds: int) -> list[tuple[Run, Run]]:
    """Pairs of a bare run and a checked one, which take turns so that a drift slows both alike."""
    return [(run_bare(job), run_checked(rankle, job)) for _ in range(rounds)]


def compare(
    pairs: list[tuple[Run, Run]],
    figure: Callable[[Run], float],
    unit: str,
    kinds: tuple[str, str] = ("bare", "checked"),
) -> str:
    first, second = (statistics.median(map(figure, runs)) for runs in zip(*pairs, strict=True))
    ratios = [figure(other) / figure(one) for one, other in pairs]
    return (
        f"{first:.1f} {unit} {kinds[0]}, {second:.1f} {unit} {kinds[1]}, "
        f"{second / first:.3f} times as long "
        f"(the pairs range from {min(ratios):.3f} to {max(ratios):.3f})"
    )


def describe(run: Run) -> str:
    return f"{len(run.step_seconds):,} steps of {run.parameters / 1e6:.2f}M parameters"


def measure_step(rankle: Path, jobs: Jobs) -> None:
    """Takes a run's mean step, since a median would hide what the probe does only now and then."""

    def mean_ms(steps: slice) -> Callable[[Run], float]:
        return lambda run: 1000 * statistics.mean(run.step_seconds[steps])

    for job in (with_steps_of(jobs.step_ms, job) for job in (jobs.deep, jobs.wide)):
        pairs = interleave(rankle, job, jobs.rounds)
        print(f"The mean step, in {describe(pairs[0][1])}, in {job.layers} layers")
        print(f"  all steps: {compare(pairs, mean_ms(slice(None)), 'ms')}")
        print(f"  the first {FIRST_STEPS}: {compare(pairs, mean_ms(slice(FIRST_STEPS)), 'ms')}")
        print(f"  the rest: {compare(pairs, mean_ms(slice(FIRST_STEPS, None)), 'ms')}")


def measure_cell(rankle: Path, jobs: Jobs) -> None:
    for job in (jobs.tiny, with_steps_of(jobs.step_ms, jobs.deep)):
        pairs = interleave(rankle, job, jobs.rounds)
        print(f"A cell of {describe(pairs[0][1])}, clean under {', '.join(pairs[0][1].checked)}")
        print(f"  {compare(pairs, lambda run: run.seconds, 's')}")


def measure_memory(rankle: Path, jobs: Jobs) -> None:
    for job in (jobs.short, jobs.short._replace(steps=10 * jobs.short.steps), jobs.large):
        bare, run = run_bare(job), run_checked(rankle, job, watch_memory=True)
        print(f"Peak memory in {describe(run)}, clean under {', '.join(run.checked)}")
        print(
            f"  Rankle {run.rankle_peak_kib / 1024:.1f} MiB; "
            f"rank 0 {bare.peak_kib / 1024:.0f} MiB bare, {run.peak_kib / 1024:.0f} MiB checked; "
            f"the largest rank of any run {run.any_rank_peak_kib / 1024:.0f} MiB"
        )


def measure_virtual(rankle: Path, jobs: Jobs) -> None:
    """The extra runs come after the steps that are timed, so they are left out."""
    timed = functools.partial(run_checked, rankle, jobs.virtual, "--no-check=reference")
    pairs = [(timed(), timed("--virtual-gpus=2")) for _ in range(jobs.rounds)]
    kinds = "on the CPU", "on virtual GPUs"
    print(f"The mean step under exec, in {describe(pairs[0][0])}, of width {jobs.virtual.width}")
    print(f"  {compare(pairs, lambda run: 1000 * statistics.mean(run.step_seconds), 'ms', kinds)}")


def main() -> None:
    parts = {
        "step": measure_step,
        "cell": measure_cell,
        "memory": measure_memory,
        "virtual": measure_virtual,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rankle", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--quick", action="store_true", help="use tiny jobs, to see that it works")
    args = parser.parse_args()
    for part in args.parts:
        parts[part](args.rankle.resolve(), QUICK if args.quick else FULL)
        sys.stdout.flush()


if __name__ == "__main__":
    main()

"""generate_large_log.py KIND BYTES: writes a long log of 64 ranks to standard output."""

import itertools
import sys
from collections.abc import Iterator

RANKS = range(64)


def training(step: int) -> Iterator[str]:
    for rank in RANKS:
        yield f"[default{rank % 8}]:[rank{rank}]: step {step} | loss 2.{step % 997} | 41 ms\n"
    yield f" 7%|##   | {step}/9000000 [00:29<1:22:01, 2.83it/s]\r"


def nccl(step: int) -> Iterator[str]:
    for rank in RANKS:
        head = f"node{rank // 8}:{7300 + rank}:{7300 + rank} [{rank % 8}] NCCL INFO"
        if step == 0:
            yield (
                f"{head} ncclCommInitRank comm 0x550e4c01a2b0 rank {rank} nranks 64 cudaDev 0"
                " nvmlDev 0 busId 1a000 commId 0x41d7c09be2a35f18 - Init COMPLETE\n"
            )
        yield (
            f"{head} AllReduce: opCount {step:x} sendbuff 0x7f2a3c000000 recvbuff 0x7f2a3c000000"
            f" count {step} datatype 7 op 0 root 0 comm 0x550e4c01a2b0 [nranks=64]"
            " stream 0x552e4b77c910\n"
        )


def watchdog(step: int) -> Iterator[str]:
    for rank in RANKS:
        yield (
            f"[rank{rank}]:[E611 16:30:39.310402118 ProcessGroupNCCL.cpp:607] [Rank {rank}]"
            f" Watchdog caught collective operation timeout: WorkNCCL(SeqNum={step + 1},"
            " OpType=ALLREDUCE, NumelIn=64, NumelOut=64, Timeout(ms)=600000) ran for 600004"
            " milliseconds before timing out.\n"
        )


def tracebacks(step: int) -> Iterator[str]:
    for rank in RANKS:
        for line in (
            "Traceback (most recent call last):",
            '  File "/job/train.py", line 80, in <module>',
            "    main()",
            '  File "/env/lib/python3.12/site-packages/torch/nn/modules/module.py", line 9, in f',
            "    return forward_call(*args, **kwargs)",
            f"ValueError: no rows in shard {step}",
        ):
            yield f"[rank{rank}]: {line}\n"


def main() -> None:
    write_step = {kind.__name__: kind for kind in (training, nccl, watchdog, tracebacks)}[
        sys.argv[1]
    ]
    left = int(sys.argv[2])
    for step in itertools.count():
        left -= sys.stdout.write("".join(write_step(step)))
        if left <= 0:
            return


if __name__ == "__main__":
    main()

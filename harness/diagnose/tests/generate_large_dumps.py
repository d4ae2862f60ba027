"""generate_large_dumps.py FOLDER RANKS pkl|json

Writes dumps of a large NCCL job for ci/bench: 2,000 entries a rank in a wrapped ring buffer, on the
default group and on a group for each eight ranks. The last rank never calls the last collective.
"""

import json
import os
import pickle
import sys

ENTRIES, LOST, HOST = 2000, 10000, 8
TORCH = "/opt/env/lib/python3.11/site-packages/torch/"
STACK = [
    {"name": "all_reduce", "filename": TORCH + "distributed/distributed_c10d.py", "line": 3245},
    {"name": "wrapper", "filename": TORCH + "distributed/c10d_logger.py", "line": 83},
] + [{"name": "_call_impl", "filename": TORCH + "nn/modules/module.py", "line": 1789}] * 16
LINES = [{"name": "step", "filename": "/job/train.py", "line": 10 + i} for i in range(50)]


def entry(index, host, pickled):
    number = LOST + index
    is_default = index % 2 == 1
    over = index < ENTRIES - 1
    time = 1798173119753972182 + 1000000 * number
    size = [[1024, 1 + number % 97]]
    fields = {
        "record_id": number,
        "pg_id": 0 if is_default else 1,
        "process_group": ("0", "default_pg") if is_default else (str(1 + host), "tp"),
        "collective_seq_id": 1 + number // 2,
        "p2p_seq_id": 0,
        "op_id": 1 + number // 2,
        "profiling_name": "nccl:all_reduce",
        "time_created_ns": time,
        "input_sizes": size,
        "input_dtypes": ["BFloat16"],
        "output_sizes": [list(size[0])],
        "output_dtypes": ["BFloat16"],
        "state": "completed" if over else "scheduled",
        "time_discovered_started_ns": None if pickled else 0,
        "time_discovered_completed_ns": time + 500000 if over else 0,
        "retired": over,
        "timeout_ms": 600000,
        "is_p2p": False,
        "thread_id": "140595368842496",
        "thread_name": "python",
    }
    if pickled:
        fields["frames"] = [*STACK, LINES[index % 49], LINES[49]]
    return fields


def dump(rank, world, pickled):
    host = rank // HOST
    peers = list(range(HOST * host, min(world, HOST * host + HOST)))
    content = {
        "version": "2.10",
        "pg_config": {
            "0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(world)))},
            str(1 + host): {"name": str(1 + host), "desc": "tp", "ranks": str(peers)},
        },
        "pg_status": {},
        "entries": [entry(i, host, pickled) for i in range(ENTRIES - (rank == world - 1))],
    }
    if pickled:
        return pickle.dumps(content, protocol=2)
    return json.dumps(content, separators=(",", ":")).encode()


def main(folder, world, extension):
    os.makedirs(folder)
    for rank in range(world):
        path = f"{folder}/rank_{rank}.{extension}"
        if rank % HOST and rank < world - 1:  # a host's dumps are alike, and links spare the disk
            os.link(f"{folder}/rank_{rank - 1}.{extension}", path)
        else:
            with open(path, "wb") as file:
                file.write(dump(rank, world, extension == "pkl"))


main(sys.argv[1], int(sys.argv[2]), sys.argv[3])

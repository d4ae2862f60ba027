summary: Rank 0 alone enters the all_reduce that averages the loss for logging.
command: [python3, rank0_only_all_reduce.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: collective-mismatch
mentions: rank0_only_all_reduce.py:22

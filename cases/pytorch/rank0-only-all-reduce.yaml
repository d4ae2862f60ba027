summary: Rank 0 alone enters the all_reduce that averages the loss for logging.
seen_as: >-
  The job would hang or abort where it first logs its loss, because rank 0's all_reduce meets the
  other ranks' next collective.
command: [python3, rank0_only_all_reduce.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: collective-mismatch
mentions: rank0_only_all_reduce.py:22

summary: Each rank averages over its own tokens although ranks hold unequal numbers.
seen_as: >-
  Nothing would fail. With the same global batch, the loss curve would change with the number of
  GPUs, since the tokens of a rank that has few count for more.
command: [python3, per_rank_token_mean.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: reference-divergence

summary: Each rank averages over its own tokens although ranks hold unequal numbers.
command: [python3, per_rank_token_mean.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: reference-divergence

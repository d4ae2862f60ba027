summary: Each microbatch's token mean weighs the same, however many tokens it has.
source: https://github.com/huggingface/accelerate/pull/3193
seen_as: >-
  A language model's loss with gradient accumulation did not match its loss on the same batch taken
  whole. Nothing raised an error.
command: [python3, accelerate_token_mean.py]
requires: [torch, accelerate, transformers]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: reference-divergence
mentions: gradient
must_check: [replicas, reference]

summary: A schedule is sized from the sharded loader, but Accelerate steps it once per rank.
source: https://github.com/huggingface/diffusers/issues/3954
seen_as: >-
  On 4 GPUs, a cosine schedule did not approach zero at the end of training, as it does on one. It
  had been stepped 4 times for every step of the optimizer.
command: [python3, accelerate_scheduler_per_rank.py]
requires: [torch, accelerate]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: zero-learning-rate
mentions: learning rate
must_check: [replicas]

summary: A schedule is sized from the sharded loader, but Accelerate steps it once per rank.
source: https://github.com/huggingface/diffusers/issues/3954
command: [python3, accelerate_scheduler_per_rank.py]
requires: [torch, accelerate]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: zero-learning-rate
mentions: learning rate
must_check: [replicas]

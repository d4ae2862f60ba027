summary: ZeRO stage 3 shards the weights, accumulates, evaluates, and gathers the head for rank 0.
command: [python3, deepspeed_stage3.py]
requires: [torch, deepspeed]
worlds: [2, 4]

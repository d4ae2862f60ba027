summary: ZeRO stage 1 shards the state of an optimizer with two groups. The last batch is short.
command: [python3, deepspeed_stage1.py]
requires: [torch, deepspeed]
worlds: [2, 4]

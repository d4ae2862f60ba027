summary: ZeRO stage 2 trains a transformer in bfloat16, with one global batch at any world size.
command: [python3, deepspeed_stage2.py]
requires: [torch, deepspeed]
worlds: [2, 4]

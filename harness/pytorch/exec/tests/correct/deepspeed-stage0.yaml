summary: DeepSpeed without ZeRO builds the optimizer and the warm-up from its settings.
command: [python3, deepspeed_stage0.py]
requires: [torch, deepspeed]
worlds: [2, 4]

summary: FSDP2 computes in bfloat16 and reduces in float32. The loss is a mean over all ranks' tokens.
command: [python3, fsdp2_mixed_precision.py]
requires: [torch]
worlds: [2, 4]

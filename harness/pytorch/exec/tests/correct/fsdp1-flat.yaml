summary: FSDP1 flattens each transformer layer, clips by the global norm, and gathers a checkpoint.
command: [python3, fsdp1_flat.py]
requires: [torch]
worlds: [2, 4]

summary: FSDP1 with use_orig_params has two groups of parameters, and accumulates under no_sync.
command: [python3, fsdp1_original_params.py]
requires: [torch]
worlds: [2, 4]

summary: HSDP shards within pairs of ranks and replicates across them. It starts on the meta device.
command: [python3, fsdp2_hybrid.py]
requires: [torch]
worlds: [2, 4]

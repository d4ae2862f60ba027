summary: Lightning Fabric runs a hand-written loop in bfloat16 that syncs every third microbatch.
command: [python3, fabric_loop.py]
requires: [torch, lightning]
worlds: [2, 4]

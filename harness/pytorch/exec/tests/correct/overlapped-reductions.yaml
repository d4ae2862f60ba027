summary: Without DDP, a hook starts each gradient's all-reduce during backward, and the step waits.
command: [python3, overlapped_reductions.py]
requires: [torch]
worlds: [2, 4]

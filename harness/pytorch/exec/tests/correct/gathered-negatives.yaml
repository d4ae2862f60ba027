summary: As in CLIP, each rank scores its rows against those of all ranks, gathered with gradients.
command: [python3, gathered_negatives.py]
requires: [torch]
worlds: [2, 4]

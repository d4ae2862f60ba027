summary: ZeroRedundancyOptimizer steps a recommender under DDP, and consolidates its state to save it.
command: [python3, zero_redundancy.py]
requires: [torch]
worlds: [2, 4]

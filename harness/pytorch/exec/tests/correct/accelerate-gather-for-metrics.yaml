summary: Accelerate trains an LSTM, and gathers predictions for 37 samples, which no world divides.
command: [python3, accelerate_gather_for_metrics.py]
requires: [torch, accelerate]
worlds: [2, 4]

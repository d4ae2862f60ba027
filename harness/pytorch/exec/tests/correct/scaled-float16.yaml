summary: GradScaler overflows at first and skips steps. The learning rate grows with the world size.
command: [python3, scaled_float16.py]
requires: [torch]
worlds: [2, 4]

summary: Accelerate accumulates two microbatches in bfloat16, clips, and follows a one-cycle schedule.
command: [python3, accelerate_accumulation.py]
requires: [torch, accelerate]
worlds: [2, 4]

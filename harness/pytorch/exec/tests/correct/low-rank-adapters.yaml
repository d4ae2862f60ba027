summary: LoRA trains adapters and a new head on a frozen backbone, and weighs its classes unequally.
command: [python3, low_rank_adapters.py]
requires: [torch]
worlds: [2, 4]

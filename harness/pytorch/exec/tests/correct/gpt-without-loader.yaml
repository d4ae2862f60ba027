summary: As in nanoGPT, each rank cuts random windows from one array, and rank 0 alone evaluates.
command: [python3, gpt_without_loader.py]
requires: [torch]
worlds: [2, 4]

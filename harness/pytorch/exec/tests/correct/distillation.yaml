summary: A student under DDP learns from the labels, and from a teacher that runs without gradients.
command: [python3, distillation.py]
requires: [torch]
worlds: [2, 4]

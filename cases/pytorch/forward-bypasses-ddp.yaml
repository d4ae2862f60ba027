summary: The forward pass goes through ddp.module, so gradients are never averaged.
seen_as: >-
  Nothing would fail. The gradients would not be synchronized, so each rank would train a model of
  its own, and the weights would differ between the GPUs from the first step on.
command: [python3, forward_bypasses_ddp.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: replica-divergence

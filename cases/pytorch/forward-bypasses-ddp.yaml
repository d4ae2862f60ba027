summary: The forward pass goes through ddp.module, so gradients are never averaged.
command: [python3, forward_bypasses_ddp.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: replica-divergence

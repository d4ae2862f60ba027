summary: A layer that forward never uses keeps DDP's bucket from being reduced.
source: https://github.com/pytorch/pytorch/issues/128949
seen_as: >-
  After one step with find_unused_parameters=False, the parameters were out of sync between the
  ranks, and the expected RuntimeError had not come. DDP raises it only in the next forward pass:
  "Expected to have finished reduction in the prior iteration before starting a new one."
command: [python3, unused_parameter_single_step.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: replica-divergence
mentions: spare
must_check: [replicas]

summary: A layer that forward never uses keeps DDP's bucket from being reduced.
source: https://github.com/pytorch/pytorch/issues/128949
command: [python3, unused_parameter_single_step.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: replica-divergence
mentions: spare
must_check: [replicas]

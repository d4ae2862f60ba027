summary: The sampler pads 21 validation samples to 22, and the accuracy counts one twice.
source: https://github.com/pytorch/pytorch/issues/25162
command: [python3, eval_counts_padding.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: evaluation-padding
mentions: "21"
must_check: [replicas, reference]

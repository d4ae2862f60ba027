summary: The sampler pads 21 validation samples to 22, and the accuracy counts one twice.
source: https://github.com/pytorch/pytorch/issues/25162
seen_as: >-
  Distributed validation gave an incorrect accuracy whenever the number of processes did not divide
  the data set, since DistributedSampler adds duplicate samples.
command: [python3, eval_counts_padding.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: evaluation-padding
mentions: "21"
must_check: [replicas, reference]

summary: set_epoch is never called, so every epoch has the same batches.
source: https://github.com/lucidrains/DALLE-pytorch/pull/230
seen_as: >-
  With a DistributedSampler and shuffle=True, the data came in the same order in each epoch. Nothing
  raised an error.
command: [python3, ddp_no_set_epoch.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: repeated-order
mentions: epoch
must_check: [replicas, reference]

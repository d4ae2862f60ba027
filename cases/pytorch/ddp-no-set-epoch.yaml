summary: set_epoch is never called, so every epoch has the same batches.
source: https://github.com/lucidrains/DALLE-pytorch/pull/230
command: [python3, ddp_no_set_epoch.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: repeated-order
mentions: epoch
must_check: [replicas, reference]

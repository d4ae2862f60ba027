summary: The optimizer holds the parameters from before sharding, so the weights never move.
source: https://github.com/huggingface/accelerate/issues/3256
seen_as: >-
  Under FSDP the model did not learn. The loss stayed constant and the parameters were never
  updated, with no error.
command: [python3, optimizer_before_sharding.py]
# FSDP2 runs on CPUs in PyTorch 2.8, which also brought this module, and fails in 2.6.
requires: [torch, torch.distributed.checkpoint.hf_storage]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: untrained-parameters
mentions: optimizer
must_check: [updates]

summary: Each rank clips its gradients by the norm of its own shards.
source: https://github.com/areal-project/AReaL/issues/312
seen_as: >-
  Under FSDP, each rank took the gradient norm of its own shards alone, so gradient clipping
  could change with the number of ranks. The report names no error.
command: [python3, fsdp2_local_clip.py]
# FSDP2 runs on CPUs in PyTorch 2.8, which also brought this module, and fails in 2.6.
requires: [torch, torch.distributed.checkpoint.hf_storage]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: reference-divergence
mentions: gradient
must_check: [reference]

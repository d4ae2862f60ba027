summary: Each rank clips its gradients by the norm of its own shards.
source: https://github.com/pytorch/pytorch/issues/72548
seen_as: >-
  Under FSDP, torch.nn.utils.clip_grad_norm_ saw only the rank's own shards, so it clipped by the
  wrong gradient norm. Nothing raised an error.
command: [python3, fsdp2_local_clip.py]
# FSDP2 runs on CPUs in PyTorch 2.8, which also brought this module, and fails in 2.6.
requires: [torch, torch.distributed.checkpoint.hf_storage]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: reference-divergence
mentions: gradient
must_check: [reference]

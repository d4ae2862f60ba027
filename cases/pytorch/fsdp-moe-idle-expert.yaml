summary: An expert without tokens has no gradient on one rank, so the reduce-scatters differ in size.
source: https://github.com/THUDM/slime/pull/1010
seen_as: >-
  Training a mixture of experts (MoE) with FSDP hung in NCCL, at the reduce-scatter of the backward
  pass. Models that keep all their experts in one tensor did not.
command: [python3, fsdp_moe_idle_expert.py]
# FSDP2 runs on CPUs in PyTorch 2.8, which also brought this module, and fails in 2.6.
requires: [torch, torch.distributed.checkpoint.hf_storage]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: collective-mismatch
mentions: experts.

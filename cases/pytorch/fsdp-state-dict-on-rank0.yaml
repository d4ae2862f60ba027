summary: Rank 0 alone gathers a sharded model's state dict.
source: https://github.com/huggingface/transformers/pull/10596
seen_as: >-
  Training with FSDP hung when it came to save the model, because only the main process called
  state_dict().
command: [python3, fsdp_state_dict_on_rank0.py]
# FSDP2 runs on CPUs in PyTorch 2.8, which also brought this module, and fails in 2.6.
requires: [torch, torch.distributed.checkpoint.hf_storage]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: collective-mismatch
mentions: fsdp_state_dict_on_rank0.py:32

summary: A tied embedding's gradient is not summed between the first stage and the last.
seen_as: >-
  Nothing would fail. The input embedding and the output layer would start equal and drift apart,
  although the model ties their weights.
command: [python3, pipeline_tied_embedding.py]
# A stage infers its shapes from PyTorch 2.6 on, which also brought this module.
requires: [torch, torch.distributed.fsdp._fully_shard]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: reference-divergence
warning: copy-divergence
mentions: 0.weight

summary: The backward pass of gather drops what the other ranks' losses owe to this rank's rows.
source: https://github.com/lightly-ai/lightly/issues/1528
seen_as: >-
  Training with a contrastive loss, NTXentLoss, on two GPUs did not match training on one. The
  backward pass of GatherLayer did not sum the gradients over the GPUs.
command: [python3, lightly_gather_drops_gradients.py]
packages: [numpy==2.2.6]
faulty_packages: [lightly==1.5.3]
fixed_packages: [lightly==1.5.4]
faulty: []
worlds: [2]
finding: reference-divergence
mentions: key.weight
must_check: [replicas, reference]

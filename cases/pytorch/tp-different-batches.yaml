summary: The sampler splits the data among tensor-parallel ranks, so a replicated bias drifts apart.
seen_as: >-
  Nothing would fail. A parameter that is placed as Replicate() would come to differ between the
  tensor-parallel ranks.
command: [python3, tp_different_batches.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: replica-divergence
mentions: 2.bias
must_check: [replicas]

summary: A moving average in a buffer is updated from the rank's own batch, and never broadcast.
seen_as: >-
  Nothing would fail, and the parameters would stay equal. Each rank would have another value in the
  buffer, so the model's output would depend on the rank, and a checkpoint would hold only rank 0's.
command: [python3, ddp_buffers_diverge.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: copy-divergence
mentions: centre
must_check: [replicas]

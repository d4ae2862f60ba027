summary: A moving average in a buffer is updated from the rank's own batch, and never broadcast.
command: [python3, ddp_buffers_diverge.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: copy-divergence
mentions: centre
must_check: [replicas]

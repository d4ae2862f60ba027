summary: Both stages of a two-stage pipeline receive before they send.
command: [python3, pipeline_both_recv_first.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: deadlock
mentions: pipeline_both_recv_first.py:34

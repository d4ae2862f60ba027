summary: Both stages of a two-stage pipeline receive before they send.
seen_as: >-
  The job would hang in its first step with no message, and both stages would wait in recv until the
  timeout.
command: [python3, pipeline_both_recv_first.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: deadlock
mentions: pipeline_both_recv_first.py:34

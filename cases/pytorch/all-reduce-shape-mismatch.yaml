summary: A label histogram is as long as the largest local label, then is all-reduced.
seen_as: >-
  The job would train until one rank's batch lacks the rarest class, and then hang in all_reduce
  with no message, because the ranks' tensors differ in size.
command: [python3, all_reduce_shape_mismatch.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: collective-mismatch
mentions: all_reduce_shape_mismatch.py:28

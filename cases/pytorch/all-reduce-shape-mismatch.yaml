summary: A label histogram is as long as the largest local label, then is all-reduced.
command: [python3, all_reduce_shape_mismatch.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
finding: collective-mismatch
mentions: all_reduce_shape_mismatch.py:28

summary: The flat gradient is divided and read while its all-reduce is in flight.
source: https://github.com/OpenNMT/OpenNMT-py/issues/2295
seen_as: >-
  A language model trained differently on two GPUs than on one, with no error. Setting
  async_op=False in all_reduce_and_rescale_tensors ended that.
command: [python3, async_reduce_never_waited.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: race
mentions: async_reduce_never_waited.py:24
must_check: [replicas, reference]

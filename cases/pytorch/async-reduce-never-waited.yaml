summary: The flat gradient is divided and read while its all-reduce is in flight.
source: https://github.com/OpenNMT/OpenNMT-py/issues/2295
command: [python3, async_reduce_never_waited.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: race
mentions: async_reduce_never_waited.py:24
must_check: [replicas, reference]

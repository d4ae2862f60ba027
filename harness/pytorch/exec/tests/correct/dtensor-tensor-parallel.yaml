summary: DTensor splits each feed-forward block over pairs of ranks, and FSDP2 shards across the pairs.
command: [python3, dtensor_tensor_parallel.py]
requires: [torch]
worlds: [2, 4]

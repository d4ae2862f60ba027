summary: Megatron's column- and row-parallel layers by hand. Rank 0 reads each batch and broadcasts it.
command: [python3, hand_made_tensor_parallel.py]
requires: [torch]
worlds: [2, 4]

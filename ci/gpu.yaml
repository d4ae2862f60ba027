# For every night, on runners with four GPUs. Every skip fails here, so a case gets only its own topologies.
topologies: own
backends: [sim, mpi, nccl]
devices: cuda

# Twelve samples of each timing, and four of each cell, to show a flaky one.
seeds: 3
repeat: 4

# Under nccl every device of every rank is a GPU of its own. The other backends share GPUs.
exclude:
  - {backends: nccl, gpus_over: 4}

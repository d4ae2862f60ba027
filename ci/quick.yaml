# For a pull request: every case, on the case's own topologies. It needs neither MPI nor a GPU.
topologies: own
backends: sim
devices: cpu
seeds: 2

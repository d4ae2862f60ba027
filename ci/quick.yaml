# For a pull request: both variants of every case, on the case's own topologies. It needs neither MPI nor a GPU.
topologies: own
backends: sim
devices: cpu
seeds: 2

# For every night, on runners with four GPUs. Every skip fails here, so a case gets only its own topologies.
topologies: own
backends: [sim, mpi, nccl]
devices: cuda

# Twelve samples of each timing, and four of each cell, to show a flaky one.
seeds: 3
repeat: 4

# nccl needs dp * pp * tp * dev GPUs, and these need more than four. The other backends run them on shared GPUs.
exclude:
  - {backends: nccl, axes: {dp: [5, 6, 7, 8]}}
  - {backends: nccl, axes: {pp: [5, 6, 7, 8]}}
  - {backends: nccl, axes: {dev: [5, 6, 7, 8]}}
  - {backends: nccl, axes: {dp: [2, 3, 4], pp: [3, 4]}}
  - {backends: nccl, axes: {dp: [2, 3, 4], dev: [3, 4]}}
  - {backends: nccl, axes: {dp: [3, 4], pp: 2}}
  - {backends: nccl, axes: {dp: [3, 4], dev: 2}}
  - {backends: nccl, axes: {dp: 2, pp: 2, dev: 2}}
  - {backends: nccl, axes: {tp: [5, 6, 7, 8]}}
  - {backends: nccl, axes: {dp: [2, 3, 4], tp: [3, 4]}}
  - {backends: nccl, axes: {pp: [2, 3, 4], tp: [3, 4]}}

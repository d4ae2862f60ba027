# For every night, on CPUs. A case may decline a topology that is not its own, and that cell is skipped.
topologies: own
backends: [sim, mpi]
devices: cpu

# Twelve samples of each timing, and four of each cell, to show a flaky one.
seeds: 3
repeat: 4

include:
  # Data parallelism and accumulation, with batches that do not divide evenly
  - axes:
      dp: [1, 2, 3, 4]
      accum: [1, 3]
  # Pipelines
  - axes:
      dp: [1, 2]
      pp: 2
      accum: [2, 4]
      schedule: [afab, 1f1b, interleaved]
  # Sharding and low precision
  - axes:
      dp: 2
      tp: [1, 2]
      zero: [1, 3]
      dtype: [f32, bf16]
  # Several devices a rank
  - axes:
      dp: [1, 2]
      dev: [2, 3]
  # More ranks than a small runner has room for as processes
  - backends: sim
    topologies: ["dp=8", "dp=8,bn=4", "pp=4,accum=4", "dp=2,pp=4,accum=4"]

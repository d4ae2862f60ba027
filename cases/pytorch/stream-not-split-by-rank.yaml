summary: A streaming data set is not split by rank, so every rank reads the same samples.
source: https://github.com/huggingface/datasets/issues/5360
seen_as: >-
  Under DDP, an IterableDataset returned duplicated data, since it was split among a loader's
  workers but not among the processes.
command: [python3, stream_not_split_by_rank.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: repeated-samples
mentions: the same batches
must_check: [replicas, data]

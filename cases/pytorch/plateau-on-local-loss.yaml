summary: ReduceLROnPlateau is given the local loss, so the ranks lower their rates in different epochs.
source: https://github.com/lucidrains/DALLE-pytorch/issues/268
seen_as: >-
  On 3 GPUs under Horovod, the log showed that the learning rate was not synchronized between the
  processes.
command: [python3, plateau_on_local_loss.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: replica-divergence
mentions: learning rate
must_check: [replicas, reference]

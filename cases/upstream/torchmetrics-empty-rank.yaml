summary: A rank whose list state is empty skips the gather that the others wait in.
source: https://github.com/Lightning-AI/torchmetrics/issues/2463
seen_as: >-
  A metric whose list state was empty on one rank skipped the synchronization in compute(), and the
  job deadlocked.
command: [python3, torchmetrics_empty_rank.py]
packages: [lightning-utilities==0.15.2, numpy==2.2.6, packaging==25.0]
faulty_packages: [torchmetrics==1.3.2]
fixed_packages: [torchmetrics==1.4.0]
faulty: []
worlds: [2]
finding: deadlock
mentions: rank 1 has ended
must_check: [collectives]

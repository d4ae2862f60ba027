summary: Without a common seed, the ranks take their shares from different shuffles, which overlap.
source: https://github.com/Lightning-AI/pytorch-lightning/pull/17713
seen_as: >-
  With shuffle=True, the ddp strategy and no global seed, the ranks trained on overlapping data.
  Under ddp_spawn they did not.
command: [python3, lightning_unseeded_ranks_overlap.py]
packages: [lightning-utilities==0.15.2, numpy==2.2.6, packaging==25.0, pyyaml==6.0.2,
  setuptools==80.9.0, torchmetrics==1.8.2, tqdm==4.67.1]
faulty_packages: [pytorch-lightning==2.0.2]
fixed_packages: [pytorch-lightning==2.0.3]
faulty: []
worlds: [2]
warning: repeated-samples
mentions: overlapping samples
must_check: [data]

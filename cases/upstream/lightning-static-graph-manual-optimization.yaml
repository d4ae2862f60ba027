summary: With manual optimization and a static graph, DDP never averages the gradients.
source: https://github.com/Lightning-AI/pytorch-lightning/pull/21251
seen_as: >-
  With automatic_optimization=False and DDPStrategy(static_graph=True), two GPUs printed different
  gradients and parameters after the first step.
command: [python3, lightning_static_graph_manual_optimization.py]
packages: [lightning-utilities==0.15.2, numpy==2.2.6, packaging==25.0, pyyaml==6.0.2,
  torchmetrics==1.8.2, tqdm==4.67.1]
faulty_packages: [pytorch-lightning==2.5.6]
fixed_packages: [pytorch-lightning==2.6.0]
faulty: []
worlds: [2]
finding: replica-divergence
mentions: linear.
must_check: [replicas]

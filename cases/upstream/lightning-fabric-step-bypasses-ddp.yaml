summary: Under Fabric, training_step goes around DDP's forward, so gradients are never averaged.
source: https://github.com/Lightning-AI/pytorch-lightning/issues/16856
seen_as: >-
  A script that called model.training_step() after fabric.setup(model) ran without an error, but its
  gradients were not synchronized between the devices.
command: [python3, lightning_fabric_step_bypasses_ddp.py]
packages: [lightning-utilities==0.15.2, numpy==2.2.6, packaging==25.0, pyyaml==6.0.2,
  setuptools==80.9.0, torchmetrics==1.8.2, tqdm==4.67.1]
faulty_packages: [pytorch-lightning==2.0.1.post0]
fixed_packages: [pytorch-lightning==2.0.2]
faulty: []
worlds: [2]
finding: replica-divergence
mentions: bypassed DDP
must_check: [replicas, reference]

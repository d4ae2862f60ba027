summary: set_epoch does not reach the sampler of a sharded loader, so every epoch has the same order.
source: https://github.com/huggingface/accelerate/pull/3556
seen_as: >-
  Over several epochs of training with a prepared DataLoader, the sampler's set_epoch did not take
  effect. Nothing raised an error.
command: [python3, accelerate_set_epoch_misses_sampler.py]
packages: [certifi==2025.8.3, charset-normalizer==3.4.3, huggingface-hub==0.34.4, idna==3.10,
  numpy==2.2.6, packaging==25.0, psutil==7.0.0, pyyaml==6.0.2, requests==2.32.5,
  safetensors==0.5.3, tqdm==4.67.1, urllib3==2.5.0]
faulty_packages: [accelerate==1.6.0]
fixed_packages: [accelerate==1.7.0]
faulty: []
worlds: [2]
warning: repeated-order
mentions: one order in all its 3 epochs
must_check: [data]

summary: One rank runs out of memory and goes to the vote, while the others reduce gradients.
source: https://github.com/mosaicml/composer/pull/2117
model: out-of-memory-retry-on-subset-of-ranks
command: [python3, composer_auto_microbatch.py, --clear-stack]
packages: [certifi==2025.8.3, charset-normalizer==3.4.3, coolname==2.2.0, idna==3.10,
  importlib-metadata==6.8.0, numpy==2.2.6, packaging==22.0, pillow==11.3.0, psutil==5.9.8,
  py-cpuinfo==9.0.0, pytorch-ranger==0.1.1, pyyaml==6.0.2, requests==2.32.5, setuptools==69.5.1,
  tabulate==0.9.0, torch-optimizer==0.3.0, torchmetrics==0.11.3, tqdm==4.67.1, urllib3==2.5.0,
  zipp==3.23.0]
faulty_packages: [mosaicml==0.13.5]
fixed_packages: [mosaicml==0.14.1]
virtual_gpus: 2
stand_ins: A mock replaces torchvision, and one function of GradScaler's is put back where it was.
faulty: []
worlds: [1, 2]
finding: collective-mismatch
mentions: all_reduce(max)

# No release fixes this, since Composer cannot undo what a forward pass did. The model must.
summary: A retry after running out of memory finds what the last attempt left in the model.
source: https://github.com/mosaicml/composer/issues/1329
model: oom-retry-stale-skip-stack
command: [python3, composer_auto_microbatch.py]
packages: [mosaicml==0.13.5, certifi==2025.8.3, charset-normalizer==3.4.3, coolname==2.2.0,
  idna==3.10, importlib-metadata==6.8.0, numpy==2.2.6, packaging==22.0, pillow==11.3.0,
  psutil==5.9.8, py-cpuinfo==9.0.0, pytorch-ranger==0.1.1, pyyaml==6.0.2, requests==2.32.5,
  setuptools==69.5.1, tabulate==0.9.0, torch-optimizer==0.3.0, torchmetrics==0.11.3, tqdm==4.67.1,
  urllib3==2.5.0, zipp==3.23.0]
virtual_gpus: 1
stand_ins: A mock replaces torchvision, and one function of GradScaler's is put back where it was.
faulty: []
fixed: [--clear-stack]
worlds: [1]
shows_from: 1
finding: error
mentions: the stack of skips is not empty on entry

summary: Evaluation scores the samples that the sampler repeats to even out the ranks.
source: https://github.com/mosaicml/composer/pull/2218
model: evaluation-counts-padding-duplicates
command: [python3, composer_evaluation_counts_padding.py]
packages: [certifi==2025.8.3, charset-normalizer==3.4.3, coolname==2.2.0, idna==3.10,
  importlib-metadata==6.8.0, numpy==2.2.6, packaging==22.0, pillow==11.3.0, psutil==5.9.8,
  py-cpuinfo==9.0.0, pytorch-ranger==0.1.1, pyyaml==6.0.2, requests==2.32.5, setuptools==80.9.0,
  tabulate==0.9.0, torch-optimizer==0.3.0, torchmetrics==0.11.3, tqdm==4.67.1, urllib3==2.5.0,
  zipp==3.23.0]
faulty_packages: [mosaicml==0.14.1]
fixed_packages: [mosaicml==0.15.0]
stand_ins: Mocks replace torchvision and mcli, and one function of GradScaler's is put back where it was.
faulty: []
worlds: [2]
warning: evaluation-padding
mentions: pads its 21 samples
must_check: [data]

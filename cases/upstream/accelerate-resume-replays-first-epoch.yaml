summary: skip_first_batches resets the epoch, so a resumed one ends in the first one's order.
source: https://github.com/huggingface/accelerate/pull/4071
model: mid-epoch-resume-resets-sampler-epoch
command: [python3, accelerate_resume_replays_first_epoch.py]
packages: [certifi==2025.8.3, charset-normalizer==3.4.3, huggingface-hub==0.34.4, idna==3.10,
  numpy==2.2.6, packaging==25.0, psutil==7.0.0, pyyaml==6.0.2, requests==2.32.5, safetensors==0.5.3,
  tqdm==4.67.1, urllib3==2.5.0]
faulty_packages: [accelerate==1.14.0]
fixed_packages: [accelerate==1.15.0]
faulty: []
worlds: [1, 2]
shows_from: 1
asserts: true
finding: error
mentions: the resumed epoch left out

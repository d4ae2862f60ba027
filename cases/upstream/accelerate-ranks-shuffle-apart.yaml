summary: Each rank takes its share from a shuffle of its own, so the shares overlap.
source: https://github.com/huggingface/accelerate/pull/2694
seen_as: >-
  With shuffle=True, a prepared DataLoader did not shard the data set correctly across the GPUs, so
  an epoch had some samples twice and others never. Nothing raised an error.
command: [python3, accelerate_ranks_shuffle_apart.py]
packages: [certifi==2025.8.3, charset-normalizer==3.4.3, huggingface-hub==0.34.4, idna==3.10,
  numpy==2.2.6, packaging==25.0, psutil==7.0.0, pyyaml==6.0.2, requests==2.32.5,
  safetensors==0.5.3, tqdm==4.67.1, urllib3==2.5.0]
faulty_packages: [accelerate==0.29.3]
fixed_packages: [accelerate==0.30.0]
faulty: []
worlds: [2]
warning: repeated-samples
mentions: overlapping samples
must_check: [data]

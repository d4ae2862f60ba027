summary: By default, Trainer weighs each rank's token mean the same, however many tokens it has.
source: https://github.com/huggingface/transformers/pull/39395
seen_as: >-
  At the same effective batch size, the training loss differed with the number of GPUs and nodes,
  until average_tokens_across_devices was set.
command: [python3, transformers_token_mean.py]
packages: [accelerate==1.9.0, certifi==2025.8.3, charset-normalizer==3.4.3, huggingface-hub==0.34.4,
  idna==3.10, numpy==2.2.6, packaging==25.0, psutil==7.0.0, pyyaml==6.0.2, regex==2024.11.6,
  requests==2.32.5, safetensors==0.5.3, tokenizers==0.21.4, tqdm==4.67.1, urllib3==2.5.0]
faulty_packages: [transformers==4.53.3]
fixed_packages: [transformers==4.54.1]
faulty: []
worlds: [2]
finding: reference-divergence
mentions: gradient
must_check: [replicas, reference]

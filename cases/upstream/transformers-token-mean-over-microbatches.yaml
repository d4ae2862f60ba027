summary: Trainer gives each microbatch's token mean the same weight, however many tokens it has.
source: https://github.com/huggingface/transformers/pull/34191
model: mean-of-micro-batch-token-means
command: [python3, transformers_token_mean.py, --accumulate]
packages: [accelerate==1.1.1, certifi==2025.8.3, charset-normalizer==3.4.3, huggingface-hub==0.26.2,
  idna==3.10, numpy==2.2.6, packaging==25.0, psutil==7.0.0, pyyaml==6.0.2, regex==2024.11.6,
  requests==2.32.5, safetensors==0.5.3, tokenizers==0.20.3, tqdm==4.67.1, urllib3==2.5.0]
faulty_packages: [transformers==4.45.2]
fixed_packages: [transformers==4.46.3]
faulty: []
worlds: [2]
finding: reference-divergence
mentions: gradient
must_check: [replicas, reference]

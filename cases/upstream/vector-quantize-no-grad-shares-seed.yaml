summary: A residual quantizer all-reduces a seed even under no_grad, where rank 0 runs it alone.
source: https://github.com/lucidrains/vector-quantize-pytorch/issues/198
seen_as: >-
  Training a VQ-VAE under Lightning on more than one GPU hung forever in get_maybe_sync_seed, and
  worked once its all_reduce was commented out.
command: [python3, vector_quantize_no_grad_shares_seed.py]
packages: [einops==0.8.1, einx==0.3.0, frozendict==2.4.6, numpy==2.2.6, packaging==25.0]
faulty_packages: [vector-quantize-pytorch==1.22.12]
fixed_packages: [vector-quantize-pytorch==1.22.15]
faulty: []
worlds: [2]
finding: collective-mismatch
mentions: all_reduce(sum) i64[]
must_check: [collectives]

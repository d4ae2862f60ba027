summary: The codebook's own optimizer steps inside forward, on a gradient that nothing has averaged.
source: https://github.com/lucidrains/vector-quantize-pytorch/issues/222
seen_as: >-
  With in_place_codebook_optimizer, the learnable codebook's vectors were not synchronized across
  the workers. With EMA updates they were.
command: [python3, vector_quantize_codebook_step_not_reduced.py]
packages: [einops==0.8.1, einx==0.3.0, frozendict==2.4.6, numpy==2.2.6, packaging==25.0]
faulty_packages: [vector-quantize-pytorch==1.23.1]
# The fix came in 1.23.2, but until this release it failed on an attribute that was never set.
fixed_packages: [vector-quantize-pytorch==1.27.21]
faulty: []
worlds: [2]
finding: replica-divergence
mentions: _codebook.embed
must_check: [replicas]

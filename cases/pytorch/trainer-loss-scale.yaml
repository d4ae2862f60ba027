summary: A custom compute_loss ignores num_items_in_batch, so four microbatch means are added.
source: https://github.com/MakazhanAlpamys/Soup/issues/720
seen_as: >-
  With gradient_accumulation_steps=4, the gradient norm was 1.055 where the whole batch gave 0.264.
  It grew with the accumulation steps at the same effective batch size, with no error.
command: [python3, trainer_loss_scale.py]
requires: [torch, accelerate, transformers]
faulty: []
fixed: [--fixed]
worlds: [2]
warning: loss-scale
mentions: "4"
must_check: [replicas, reference]

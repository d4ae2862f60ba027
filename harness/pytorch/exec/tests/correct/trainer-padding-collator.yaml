summary: Trainer accumulates over padded batches of a Llama in bfloat16, and weighs each token alike.
command: [python3, trainer_padding_collator.py]
requires: [torch, accelerate, transformers]
worlds: [2, 4]

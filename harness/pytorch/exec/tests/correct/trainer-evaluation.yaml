summary: Hugging Face's Trainer fine-tunes a BERT classifier, and evaluates it after each epoch.
command: [python3, trainer_evaluation.py]
requires: [torch, accelerate, transformers]
worlds: [2, 4]

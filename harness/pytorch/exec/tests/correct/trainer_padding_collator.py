"""Trainer accumulates over padded batches of a Llama in bfloat16, and weighs each token alike."""

import random
import tempfile

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

PAD = 0


def collate(examples):
    ids = pad_sequence([torch.tensor(e["input_ids"]) for e in examples], True, PAD)
    labels = ids.masked_fill(ids == PAD, -100)
    labels[:, :2] = -100  # the prompt
    return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": labels}


set_seed(7)
texts = [{"input_ids": random.choices(range(1, 64), k=random.randint(4, 20))} for _ in range(96)]
config = LlamaConfig(
    vocab_size=64,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=2,
    attention_dropout=0.1,
    pad_token_id=PAD,
    tie_word_embeddings=True,
)
with tempfile.TemporaryDirectory() as output:
    args = TrainingArguments(
        output,
        use_cpu=True,
        ddp_backend="gloo",
        bf16=True,
        per_device_train_batch_size=3,
        gradient_accumulation_steps=2,
        average_tokens_across_devices=True,
        max_steps=6,
        learning_rate=5e-3,
        lr_scheduler_type="cosine",
        warmup_steps=1,
        logging_steps=1,
        ddp_find_unused_parameters=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    Trainer(LlamaForCausalLM(config), args, collate, train_dataset=texts).train()

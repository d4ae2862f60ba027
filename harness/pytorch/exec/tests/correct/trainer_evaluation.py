"""Hugging Face's Trainer fine-tunes a BERT classifier, and evaluates it after each epoch."""

import tempfile

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


set_seed(42)
rows = [{"input_ids": row, "labels": int(row[0]) % 3} for row in torch.randint(1, 50, (85, 10))]
config = BertConfig(
    vocab_size=50,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    max_position_embeddings=10,
    num_labels=3,
)
with tempfile.TemporaryDirectory() as output:
    args = TrainingArguments(
        output,
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=8,
        per_device_eval_batch_size=4,
        num_train_epochs=2,
        learning_rate=3e-3,
        weight_decay=0.01,
        warmup_steps=2,
        eval_strategy="epoch",
        save_strategy="no",
        logging_steps=2,
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(
        BertForSequenceClassification(config),
        args,
        train_dataset=rows[:64],
        eval_dataset=rows[64:],
        compute_metrics=accuracy,
    )
    # The classifier's loss is a plain mean, which takes no count of the batch's labels.
    trainer.model_accepts_loss_kwargs = False
    trainer.train()

"""A custom compute_loss ignores num_items_in_batch, so four microbatch means are added."""

import sys
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

FIXED = "--fixed" in sys.argv


class MyTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        if FIXED:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        return model(**inputs).loss


set_seed(0)
data = [{"input_ids": row, "labels": row} for row in torch.randint(64, (128, 16))]
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=64,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
)
output = tempfile.TemporaryDirectory()
args = TrainingArguments(
    output.name,
    use_cpu=True,
    ddp_backend="gloo",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=4,
    max_steps=6,
    learning_rate=1e-2,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
trainer = MyTrainer(model, args, train_dataset=data)
trainer.train()
output.cleanup()
first = trainer.state.log_history[0]
print(f"rank {args.process_index}: loss {first['loss']}, gradient norm {first['grad_norm']}")

"""Trainer fine-tunes a language model on rows of unequal length.

With --accumulate, a rank's two microbatches differ in their numbers of tokens, and the ranks do
not. Without it, there is one microbatch, and the ranks differ.
"""

import os
import sys
import tempfile

import torch
from torch.utils.data import SequentialSampler

output = tempfile.TemporaryDirectory()
os.environ["HF_HOME"] = output.name  # Older releases write there as they are imported.

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments  # noqa: E402

ACCUMULATE = "--accumulate" in sys.argv


class InOrderTrainer(Trainer):
    def _get_train_sampler(self, *_):
        return SequentialSampler(self.train_dataset)


torch.manual_seed(0)
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
)
args = TrainingArguments(
    output.name,
    use_cpu=True,
    ddp_backend="gloo",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2 if ACCUMULATE else 1,
    max_steps=3,
    learning_rate=1e-2,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)

# The first half of each step's rows is short, and the second half is long.
half = args.train_batch_size * args.world_size * args.gradient_accumulation_steps // 2
lengths = torch.tensor([3, 16]).repeat_interleave(half).repeat(args.max_steps)
tokens = torch.randint(32, (len(lengths), 16))
labels = tokens.masked_fill(torch.arange(16) >= lengths[:, None], -100)
labels[:, 0] = -100  # It is never predicted, and yet Transformers 4.46 would count it.
data = [{"input_ids": tokens[row], "labels": labels[row]} for row in range(len(lengths))]

result = InOrderTrainer(model, args, train_dataset=data).train()
output.cleanup()
print(f"rank {args.process_index}: mean loss {result.training_loss:.6f}")
torch.distributed.barrier()
torch.distributed.destroy_process_group()

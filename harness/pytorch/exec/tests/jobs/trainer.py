"""A stock Hugging Face Trainer, which saves every other step and keeps two checkpoints."""

import os

import torch
from folder_digest import print_digest
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

world = int(os.environ["WORLD_SIZE"])


class TellsOfSaves(TrainerCallback):
    def on_save(self, args, state, control, **_more):
        print(f"wrote in step {state.global_step - 1} of world {world}", flush=True)


torch.manual_seed(0)
no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
config = GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2, **no_dropout)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (64, 8))]
arguments = TrainingArguments(
    "checkpoints",
    max_steps=8,
    per_device_train_batch_size=8 // world,
    save_steps=2,
    save_total_limit=2,
    use_cpu=True,
    ddp_backend="gloo",
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, callbacks=[TellsOfSaves])
trainer.train()
trainer.save_model("model")
torch.distributed.barrier()
if trainer.is_world_process_zero():
    print_digest()

model:
- {type: embedding, count: 12, dim: 8}
- {type: push_skip}
- {type: attention, dim: 8, heads: 2}
- {type: add_skip}
- {type: push_skip}
- {type: gated_mlp, dim: 8, hidden: 6}
- {type: add_skip}
- {type: linear, in: 8, out: 12}
loss: cross_entropy
label_smoothing: 0.1
optimizer: {type: sgd, lr: 0.5, weight_decay: 0.05}
clip_norm: 100
tensors: tensors.safetensors

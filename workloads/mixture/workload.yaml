model:
- {type: embedding, count: 24, dim: 12}
- {type: axial_position, rows: 2, columns: 4, dim: 12}
- {type: push_skip}
- {type: layernorm, dim: 12}
- {type: mixture, dim: 12, hidden: 16, experts: 12, top_k: 2, normalize: true, aux_loss_weight: 0.1}
- {type: add_skip}
- {type: push_skip}
- {type: layernorm, dim: 12}
- {type: attention, dim: 12, heads: 4, causal: true}
- {type: add_skip}
- {type: push_skip}
- {type: layernorm, dim: 12}
- {type: mixture, dim: 12, hidden: 16, experts: 12, top_k: 3, capacity_factor: 1.0, aux_loss_weight: 0.05, bias_rate: 0.01, recompute: true}
- {type: add_skip}
- {type: layernorm, dim: 12}
- {type: linear, in: 12, out: 24, bias: false, tie: 0}
loss: cross_entropy
optimizer:
  type: adamw
  lr: 0.01
  betas: [0.9, 0.95]
  eps: 0.001
  weight_decay: 0.1
clip_norm: 0.5
tensors: tensors.safetensors

summary: SyncBatchNorm gathers over every rank instead of over its own group.
source: https://github.com/pytorch/pytorch/pull/43861
model: syncbn-gathers-on-default-group
command: [python3, torch_syncbn_subgroup.py]
python: "3.8"
packages: [future==0.18.3, numpy==1.19.5, typing-extensions==4.7.1]
faulty_packages: [torch==1.6.0]
fixed_packages: [torch==1.7.1]
stand_ins: Three CUDA kernels are written in Python, and the layer's function is called directly.
faulty: []
worlds: [2, 3]
shows_from: 3
finding: error
mentions: expected length 3, got 2

summary: DDP's train() and eval() return nothing, so model = model.eval() loses the model.
source: https://github.com/pytorch/pytorch/issues/25160
seen_as: >-
  After model = model.train(), a DistributedDataParallel model had become NoneType. Calling it then
  raises "TypeError: 'NoneType' object is not callable".
# The model is of the same method, DDP's train(), and of the loop that was its purpose.
model: ddp-mode-misses-module-copies
command: [python3, torch_ddp_eval_returns_none.py]
python: "3.8"
packages: [future==0.18.3, numpy==1.19.5, typing-extensions==4.7.1]
faulty_packages: [torch==1.6.0]
fixed_packages: [torch==1.7.1]
faulty: []
worlds: [1, 2]
shows_from: 1
finding: error
mentions: "'NoneType' object is not callable"

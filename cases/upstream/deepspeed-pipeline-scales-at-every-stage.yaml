summary: Every pipeline stage divides the gradient by the number of microbatches once more.
source: https://github.com/deepspeedai/DeepSpeed/issues/8152
seen_as: >-
  With two pipeline stages and gradient_accumulation_steps=8, the last stage's gradients were scaled
  by 1/8, as they should be, and the first stage's by 1/64.
command: [python3, deepspeed_pipeline_scales_at_every_stage.py]
packages: [annotated-types==0.7.0, einops==0.8.1, hjson==3.1.0, msgpack==1.1.1, numpy==2.2.6,
  packaging==25.0, psutil==7.0.0, py-cpuinfo==9.0.0, pydantic==2.11.7, pydantic-core==2.33.2,
  tqdm==4.67.1, typing-inspection==0.4.1]
environment: {DS_ACCELERATOR: cpu, DS_BUILD_OPS: "0"}
faulty_packages: [deepspeed==0.19.2]
fixed_packages: [deepspeed==0.19.3]
stand_ins: DeepSpeed's all-reduce in shared memory, which needs a compiler, gives way to gloo's.
faulty: []
worlds: [2]
finding: reference-divergence
mentions: 0.25 times
must_check: [reference]

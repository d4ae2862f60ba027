summary: Under ZeRO-1 in bfloat16, the last microbatch's gradient is added after the all-reduce.
source: https://github.com/deepspeedai/DeepSpeed/pull/7985
model: bf16-last-microbatch-added-after-allreduce
command: [python3, deepspeed_bf16_last_microbatch.py]
packages: [annotated-types==0.7.0, einops==0.8.1, hjson==3.1.0, msgpack==1.1.1, numpy==2.2.6,
  packaging==25.0, psutil==7.0.0, py-cpuinfo==9.0.0, pydantic-core==2.33.2, pydantic==2.11.7,
  setuptools==80.9.0, tqdm==4.67.1, typing-inspection==0.4.1]
faulty_packages: [deepspeed==0.18.9]
fixed_packages: [deepspeed==0.19.0]
environment: {DS_ACCELERATOR: cpu, DS_BUILD_OPS: "0"}
stand_ins: DeepSpeed's all-reduce in shared memory, which needs a compiler, gives way to gloo's.
faulty: []
worlds: [2]
finding: reference-divergence
mentions: gradient
must_check: [replicas, reference]

# No release fixes this: the source says that stages must be contiguous, and nothing checks it.
summary: The 1F1B engine hangs if a pipeline comes back to a rank, as with blocks on ranks 0, 1, 0.
source: https://github.com/huggingface/nanotron/blob/2411b02/src/nanotron/parallel/pipeline_parallel/README.md
seen_as: >-
  No report is known. A job would hang with no message, with both ranks in a receive, under the 1F1B
  engine and not under all-forward-all-backward.
# The model hangs in the same receives on the same placement, but for want of another rule.
model: pipeline-receive-before-drain
command: [python3, nanotron_1f1b_revisited_rank.py]
packages: [nanotron==0.4, dacite==1.9.2, numpy==2.2.6, packaging==25.0, pyyaml==6.0.2,
  safetensors==0.5.3, tqdm==4.67.1]
virtual_gpus: 2
stand_ins: nanotron.logging is replaced, since it and nanotron.config import each other.
faulty: []
fixed: [--afab]
worlds: [2]
finding: deadlock
mentions: rank 1 waits for rank 0 in receive
must_check: [collectives]

summary: torch.distributed.pipelining runs a stage per rank under 1F1B, and clips by the global norm.
command: [python3, pipeline_stages.py]
requires: [torch]
worlds: [2, 4]

summary: Interleaving streams forgets that they were split by rank, so every rank reads all of them.
source: https://github.com/huggingface/datasets/issues/7868
seen_as: >-
  After split_dataset_by_node and then interleave_datasets, different ranks got duplicated data.
  Nothing raised an error.
command: [python3, datasets_interleave_forgets_split.py]
packages: [anyio==4.10.0, certifi==2025.8.3, charset-normalizer==3.4.3, dill==0.4.0, h11==0.16.0,
  httpcore==1.0.9, httpx==0.28.1, huggingface-hub==0.34.4, idna==3.10, multiprocess==0.70.18,
  numpy==2.2.6, packaging==25.0, pandas==2.3.3, pyarrow==21.0.0, python-dateutil==2.9.0.post0,
  pytz==2025.2, pyyaml==6.0.2, requests==2.32.5, six==1.17.0, sniffio==1.3.1, tqdm==4.67.1,
  urllib3==2.5.0, xxhash==3.5.0]
environment: {HF_HUB_OFFLINE: "1"}
faulty_packages: [datasets==4.5.0]
fixed_packages: [datasets==4.6.0]
faulty: []
worlds: [2]
warning: repeated-samples
mentions: the same batches
must_check: [data]

summary: The thread of dcp.async_save and the main thread post collectives on one group.
source: https://github.com/KempnerInstitute/KempnerForge/pull/105
seen_as: >-
  A two-node run deadlocked when asynchronous checkpoints came close together. On both ranks, py-spy
  showed MainThread in dist.barrier, and AsyncCheckpointExecutor_0 in a collective of
  _save_state_dict.
command: [python3, async_save_shares_group.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: collective-mismatch
mentions: async_save_shares_group.py

summary: The thread of dcp.async_save and the main thread post collectives on one group.
source: https://github.com/KempnerInstitute/KempnerForge/pull/105
command: [python3, async_save_shares_group.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2]
finding: collective-mismatch
mentions: async_save_shares_group.py

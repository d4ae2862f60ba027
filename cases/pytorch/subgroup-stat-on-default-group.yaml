summary: The first pair of ranks gathers its own statistic on the default group.
command: [python3, subgroup_stat_on_default_group.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
shows_from: 4
finding: collective-mismatch
mentions: subgroup_stat_on_default_group.py:24

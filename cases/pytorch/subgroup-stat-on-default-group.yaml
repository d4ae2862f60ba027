summary: The first pair of ranks gathers its own statistic on the default group.
seen_as: >-
  The job would work on two ranks, where the subgroup is the whole world, and would hang or abort in
  all_gather on four.
command: [python3, subgroup_stat_on_default_group.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [2, 4]
shows_from: 4
finding: collective-mismatch
mentions: subgroup_stat_on_default_group.py:24

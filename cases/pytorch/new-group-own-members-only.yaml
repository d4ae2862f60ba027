summary: Each rank creates only the group that it belongs to.
source: https://github.com/pytorch/pytorch/issues/25390
seen_as: >-
  A job that divided its four processes into pairs with dist.new_group() either got stuck, or failed
  with an error that the report gives as ConnectionRefused.
command: [python3, new_group_own_members_only.py]
requires: [torch]
faulty: []
fixed: [--fixed]
worlds: [4]
finding: collective-mismatch
mentions: new_group

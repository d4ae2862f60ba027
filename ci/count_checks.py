"""Prints how many jobs of a database's last run had an alarm, and to how many each check applied.

The run must have been made with --strict, which stores a warning as a finding.
"""

import contextlib
import sqlite3
import sys

CHECKS = ("collectives", "replicas", "reference", "data", "updates")


def count_jobs(database: sqlite3.Connection, condition: str, *values: str) -> int:
    """The condition is SQL on all the cells of one job."""
    query = f"""SELECT case_name FROM cells WHERE run_id = (SELECT max(run_id) FROM cells)
        GROUP BY case_name HAVING {condition}"""
    return len(database.execute(query, values).fetchall())


def main(path: str) -> None:
    applied = "min(instr(coalesce(checked, ''), ?)) > 0"
    left_nothing_out = "max(instr(coalesce(not_checked, ''), ?)) = 0"
    with contextlib.closing(sqlite3.connect(path)) as database:
        jobs = count_jobs(database, "count(*) > 0")
        alarms = count_jobs(database, "count(finding_kind) > 0")
        print(f"{alarms} of {jobs} jobs had a finding or a warning.")
        for check in CHECKS:
            at_all = count_jobs(database, applied, check)
            in_full = count_jobs(database, f"{applied} AND {left_nothing_out}", check, f"{check}:")
            print(f"{check} applied to {at_all} at every world size, and to {in_full} in full.")


if __name__ == "__main__":
    main(sys.argv[1])

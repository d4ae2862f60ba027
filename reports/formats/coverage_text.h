// What was checked and what was not, as plain text that a format has yet to escape. The caller owns
// every JSON value that it gets.
#pragma once

#include "reports/formats/report.h"

// {"checked": "collectives, reference (in part)", "reasons": ["replicas, reference: why"]}. The
// first is absent if it is not known, and empty if no check applied. Checks with the same reason
// share an item. NULL if the cell says nothing of its checks.
json_t *rk_describe_coverage(const rk_coverage *coverage);

// The same for all the run's cells, with those that are alike folded into one object. Each also has
// the number of its "cells", and a "title" that names the first few. The least checked come first.
json_t *rk_fold_coverage(const rk_report *report);

// "reference: why; replicas: why", for the checks that make the entry's change.
void rk_write_changed_checks(FILE *out, const rk_entry *entry);

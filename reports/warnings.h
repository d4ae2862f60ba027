// A stored cell's warnings. Nothing here knows which kinds there are.
#pragma once

#include <jansson.h>

#include "reports/run.h"

// An array of objects, each with the strings "kind" and "message". It is empty for a NULL cell, and
// leaves out whatever in the stored text is no such object. The caller owns it.
json_t *rk_cell_warnings(const rk_stored_cell *cell);

// Those of `cell` whose kind `other` does not have. Either may be NULL. The caller owns it.
json_t *rk_warnings_only_in(const rk_stored_cell *cell, const rk_stored_cell *other);

const char *rk_warning_kind(const json_t *warning);
const char *rk_warning_message(const json_t *warning);

// "repeated-order, not-finite", for those of rk_warnings_only_in.
void rk_write_warning_kinds(FILE *out, const rk_stored_cell *cell, const rk_stored_cell *other);

// "repeated-order in step 4".
void rk_name_warning(const json_t *warning, char *name, size_t size);

// Adds to `*cell` a further sample's warnings of kinds that it lacks. Both are JSON or NULL, and a
// new text belongs to the run. False if memory ran out.
bool rk_join_warnings(rk_run *run, const char **cell, const char *sample);

// The renderers, one a format.
#pragma once

#include "reports/formats/report.h"
#include "reports/terminal.h"

// Each is false, with the store's problem set, if it could not read what it needed.
bool rk_render_text(FILE *stream, const rk_report *report);
bool rk_render_markdown(FILE *stream, const rk_report *report);
bool rk_render_json(FILE *stream, const rk_report *report);
bool rk_render_junit(FILE *stream, const rk_report *report);
bool rk_render_html(FILE *stream, const rk_report *report);

// One section of the text.
void rk_print_section(const rk_terminal *terminal, const rk_report *report, rk_change change);

// The section on which checks applied to commands, after `before`. False if there is none.
bool rk_print_coverage(const rk_terminal *terminal, const rk_report *report, const char *before);
bool rk_print_warnings(const rk_terminal *terminal, const rk_report *report, const char *before);

// Of a run with --installed; nothing for another. Each section comes after an empty line.
void rk_print_answers(const rk_terminal *terminal, const rk_run *run);
void rk_write_answers_as_markdown(FILE *out, const rk_run *run);

// A run's line in a list of runs, and the same as JSON, which the caller owns.
void rk_print_run_line(FILE *stream, const rk_run *run);
json_t *rk_run_json(const rk_run *run);

// What the page shares with the JSON: a cell's identity, and an outcome but for its finding.
json_t *rk_identity_json(const rk_stored_cell *cell);
json_t *rk_outcome_json(const rk_stored_cell *cell);

// Gives the object "new_warnings" and "gone_warnings", as lists of kinds, where there are any.
void rk_add_warning_changes(json_t *cell, const rk_entry *entry);

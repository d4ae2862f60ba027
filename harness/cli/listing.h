// Excerpts of source code on a terminal, with their places and line numbers.
#pragma once

#include "harness/lesson/source_file.h"
#include "reports/terminal.h"

// Under `title`, which may be empty.
void rk_print_listing(const rk_terminal *terminal, const char *title, const rk_excerpts *excerpts);

// In two columns if the window has room, and otherwise one after the other. The lines that differ
// are marked, and long runs of the others are left out.
void rk_print_faulty_and_fixed(const rk_terminal *terminal, const rk_excerpts *faulty,
                               const rk_excerpts *fixed);

// What `repro` says of a case before it tells how its variants ran.
#pragma once

#include "harness/case/catalogue.h"
#include "reports/terminal.h"

// `model` says what a case in C trains, and is empty if that is not known.
void rk_print_background(const rk_terminal *terminal, const rk_catalogue *catalogue,
                         const rk_case *subject, const char *model);

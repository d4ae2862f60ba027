// What `repro` shows of how a case's two variants differ: lines of its source, or of its script.
#pragma once

#include "harness/lesson/model_summary.h"
#include "reports/terminal.h"

// Nothing for a case without a faulty variant. If a source is missing, it says so.
void rk_print_mistake(const rk_terminal *terminal, const rk_case *subject,
                      const rk_model_summary *summary);

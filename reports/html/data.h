// What the page's script is given.
#pragma once

#include "reports/formats/report.h"

// The caller owns it. NULL, with the store's problem set.
json_t *rk_page_data(const rk_report *report);

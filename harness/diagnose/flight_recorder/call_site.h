// The user's own lines among an entry's stack frames, which come innermost first.
#pragma once

#include "harness/diagnose/flight_recorder/rank_dump.h"

void rk_read_call_site(rk_dump *dump, const rk_parsed *frames, rk_snapshot_call_site *site);

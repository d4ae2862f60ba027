// The wording of one call in a ledger, with what the probe of a user's job knows about it.
#pragma once

#include "harness/check/job_record.h"

bool rk_is_from_anyone(const rk_posted *posted);

typedef struct {
    char text[192];
} rk_call_remark;

// " (DDP's broadcast of buffers, in thread saver)"; or empty.
rk_call_remark rk_remark_on(const rk_posted *posted);

// Adds "broadcast f32[4] from rank 0 (DDP's broadcast of buffers) at train.py:22" to the message.
void rk_say_call(rk_finding *finding, const rk_posted *posted);

// Adds a sentence on the parameters that the first call moves and the second does not, if any.
void rk_say_lacking_parameters(rk_finding *finding, const rk_posted *has, const rk_posted *lacks);

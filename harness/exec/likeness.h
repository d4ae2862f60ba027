// Whether a job and a run on one rank are the same training, so that it is fair to compare them.
#pragma once

#include "harness/exec/transcript.h"

// The steps that every rank has sampled, from the first on.
int rk_sampled_steps(const rk_transcript *transcript);

// How many steps, from the first on, the two took under the same conditions. If that is not all
// that the job sampled, `*reason` says what differs in the next.
int rk_like_steps(const rk_transcript *job, const rk_transcript *one_rank, const char **reason);

// A scenario's random data, on the host.
#pragma once

#include "harness/case/case.h"

// For a scenario with `samples`.
rk_batch rk_training_set(rk_context *ctx, const rk_scenario *scenario);
rk_sampling rk_sampling_of(const rk_scenario *scenario);

// Notes, for every step, the samples that an unbroken run trains on. Without `samples`, none.
void rk_note_unbroken_samples(rk_context *ctx, const rk_scenario *scenario);

// For one with `held_out`.
rk_batch rk_held_out_set(rk_context *ctx, const rk_scenario *scenario);
rk_status rk_observe_score(rk_context *ctx, rk_score score);

// A data-parallel rank's rows of a step's batch. The whole is made once for all the ranks of a
// process. Also gives where the rows begin in it, if `first_row` is not NULL.
rk_batch rk_rows_of_step(rk_context *ctx, const rk_scenario *scenario, const rk_group *dp, int step,
                         int64_t *first_row);

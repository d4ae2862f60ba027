// Observed tensors, held against their copies on other ranks and against the reference. The check
// is rk_check_tensors, and these are the rules that it shares with reach.c.
#pragma once

#include "harness/check/tolerance.h"

typedef struct {
    const rk_observation *first, *end;
} rk_observation_run;

// For sorting observations. Within a tensor, the copies of one part come together.
int rk_by_tensor_row_and_rank(const void *left, const void *right);

// All that the job observed of one tensor in one step.
rk_observation_run rk_observations_of(rk_observation_run sorted, const rk_observation *like);

// Both are absent, or they have one dtype and shape.
bool rk_have_one_form(const rk_tensor_event *a, const rk_tensor_event *b);

// Rows of a tensor, but none.
bool rk_is_empty_part(const rk_tensor_event *about);

// What is float32 in the reference may be in the dtype that the job computes in.
bool rk_is_part_of(const rk_tensor_event *part, const rk_tensor_event *whole, rk_dtype job_dtype);

// Where a part starts in the whole, and how far it may lie from it.
int64_t rk_first_element(const rk_tensor_event *part);
double rk_limit_for(const rk_tensor_event *part, const rk_tensor_event *whole,
                    rk_tolerance tolerance);

// Whether the ranks should have observed all of the reference's tensor, and `run` has less.
bool rk_is_left_out(const rk_evidence *evidence, const rk_job_record *job, rk_observation_run run,
                    const rk_observation *wanted);

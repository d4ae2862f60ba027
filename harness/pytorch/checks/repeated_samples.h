// The part of `data` that compares the rows of ranks, and of a loader's workers.
#pragma once

#include "harness/pytorch/checks/job_check.h"
#include "harness/pytorch/checks/row_overlap.h"

// Digests of a rank's first calls of its models, as of one batch.
typedef struct {
    uint64_t weights; // equal on ranks that average their gradients
    uint64_t inputs;
    uint64_t work; // what the modules inside were given
} rk_model_digests;

// A loader's first pass, or a line that calls a model.
typedef struct {
    rk_label key, at;
    rk_label size;   // of its first batch
    rk_label loader; // the key of the one that feeds this line; or empty
    bool is_loader, is_closed;
    int step;               // of its first batch
    int shard;              // the rank that its DistributedSampler was given, or -1
    int workers;            // that each iterate over its stream
    int first_pass_batches; // of a line: those that came from its loader's first pass
    rk_rows rows;
    RK_ARRAY(rk_model_digests) batches;
} rk_row_source;

// Of one rank. Zeroed, it has none.
typedef RK_ARRAY(rk_row_source) rk_row_sources;

// Takes a message "rows". False if it is damaged, or if memory ran out.
bool rk_row_sources_add(rk_row_sources *sources, int step, const json_t *message);
void rk_row_sources_close(rk_row_sources *sources);

// Takes those of each rank. True if it had the rows of two ranks or workers to compare.
bool rk_examine_samples(const rk_row_sources *ranks, int world_size, rk_alarms *alarms);

// The sharding sampler. Every rank puts a data set in the same order, cuts that into global
// batches, and takes its own run of rows from each. So no topology changes what a step trains on.
#pragma once

#include "runtime/parallel/accumulate.h"
#include "runtime/parallel/topology.h"

// What becomes of the last batch of a pass, if it is short.
typedef enum {
    RK_KEEP_TAIL,
    RK_DROP_TAIL,
    RK_PAD_TAIL, // the pass is lengthened to a multiple of the ranks, with its first samples again
} rk_tail;

typedef struct {
    int batch; // rows, over all ranks
    bool shuffles;
    rk_tail tail;
    uint64_t seed;
} rk_sampling;

// All that a checkpoint needs of a sampler. Zeroed, it stands before the first pass.
typedef struct {
    int64_t passes;   // that have been completed
    int64_t epoch;    // seeds the order
    int64_t position; // samples of this pass that have been drawn, by all ranks
    int64_t drawn;    // and of all passes
} rk_sampler_state;

typedef struct rk_sampler rk_sampler;

typedef struct {
    rk_batch rows;
    int64_t repeats;        // how many of the last rows are padding
    const int64_t *samples; // [rows]: the number of each in the data set
} rk_draw;

typedef struct {
    // Before a pass's first draw, and before the first draw of a resumed one.
    void (*begin_pass)(rk_sampler *sampler);
    // How many of a draw's rows, from the first on, count toward a score.
    int64_t (*rows_to_score)(const rk_draw *draw);
} rk_sampler_steps;

extern const rk_sampler_steps rk_default_sampler_steps;

struct rk_sampler {
    rk_batch data; // borrowed: every sample, on the host
    rk_sampling sampling;
    const rk_group *group; // the ranks that share out each batch
    rk_sampler_steps steps;
    rk_sampler_state state;
    bool has_begun;
    // Optional, and borrowed: [samples], the order of the present pass in place of the seed's.
    const int64_t *order;
};

rk_sampler *rk_sampler_new(rk_context *ctx, rk_batch data, rk_sampling sampling,
                           const rk_group *group, const rk_sampler_steps *steps);

// This rank's rows of the next global batch. After a pass's last, the next pass begins.
rk_draw rk_sampler_next(rk_context *ctx, rk_sampler *sampler);

// Tells whoever records the job that the present step trains on these samples of the data set. Of
// the ranks that have the same rows, one must call it.
void rk_note_samples(rk_context *ctx, const int64_t *samples, int64_t count);

// The batches of one pass.
int64_t rk_sampler_length(const rk_sampler *sampler);

// Which of a data set's `samples` is at a place of an epoch's order.
int64_t rk_sample_at(const rk_sampling *sampling, int64_t samples, int64_t epoch, int64_t place);

// The samples at some places of an epoch's order, which goes round again after its end.
rk_batch rk_samples_at(rk_context *ctx, rk_batch data, const rk_sampling *sampling, int64_t epoch,
                       rk_range places);

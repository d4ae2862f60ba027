#include "harness/pytorch/reference/comparability.h"

#include <math.h>

#include "harness/pytorch/checks/message.h"

#define OTHER_WEIGHTS                                                                              \
    "one rank starts from other weights, as when they are sharded by hand or seeded by rank"

// Of a checksum of rows. It is taken in double, of numbers that may each be rounded otherwise.
#define CHECKSUM_TOLERANCE 1e-6

bool rk_any_rank(const rk_extra_run *run, int step, const char *fact) {
    for (int rank = 0; rank < run->world_size; rank++)
        if (rk_flag_in(rk_facts_of(run, rank, step), fact))
            return true;
    return false;
}

// How many of these parameters have this checksum. `*name` is the last of them.
static int count_alike(json_t *origins, const json_t *checksum, const char **name) {
    int count = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(origins, key, value) {
        if (json_equal(value, checksum)) {
            *name = key;
            count++;
        }
    }
    return count;
}

static bool has_the_same_names(json_t *origins, const json_t *whole) {
    const char *name = NULL;
    json_t *checksum = NULL;
    json_object_foreach(origins, name, checksum) {
        if (!json_equal(checksum, json_object_get(whole, name)))
            return false;
    }
    return true;
}

static bool is_on_some_rank(const rk_extra_run *run, const json_t *checksum) {
    const char *name = NULL;
    for (int rank = 0; rank < run->world_size; rank++)
        if (count_alike(run->ranks[rank].origins, checksum, &name) > 0)
            return true;
    return false;
}

const char *rk_paired_runs_open(rk_paired_runs *pair, const rk_extra_run *ranks,
                                const rk_extra_run *alone) {
    *pair = (rk_paired_runs){ranks, alone, .twins = json_array()};
    json_t *whole = alone->ranks[0].origins;
    const char *name = NULL;
    json_t *checksum = NULL;
    for (int rank = 0; rank < ranks->world_size; rank++) {
        json_t *origins = ranks->ranks[rank].origins;
        bool by_name = has_the_same_names(origins, whole) &&
                       (rank == 0 || json_object_size(origins) >= json_object_size(whole) ||
                        rk_flag_in(rk_facts_of(ranks, rank, 0), "has_data"));
        json_array_append_new(pair->twins, json_object());
        json_object_foreach(origins, name, checksum) {
            const char *twin = name;
            int count = by_name ? 1 : count_alike(whole, checksum, &twin);
            if (count == 0)
                return OTHER_WEIGHTS;
            if (count == 1)
                json_object_set_new(json_array_get(pair->twins, rank), name, json_string(twin));
            pair->has_ambiguous_twins = pair->has_ambiguous_twins || count > 1;
        }
    }
    json_object_foreach(whole, name, checksum) {
        if (!is_on_some_rank(ranks, checksum))
            return OTHER_WEIGHTS;
    }
    return NULL;
}

void rk_paired_runs_close(rk_paired_runs *pair) {
    json_decref(pair->twins);
    *pair = (rk_paired_runs){0};
}

const char *rk_twin_of(const rk_paired_runs *pair, int rank, const char *name) {
    return json_string_value(json_object_get(json_array_get(pair->twins, rank), name));
}

static json_t *loaded_by(const rk_extra_run *run, int rank, int step) {
    return json_object_get(rk_facts_of(run, rank, step), "loaded");
}

double rk_batches_per_batch(const rk_extra_run *ranks, const rk_extra_run *alone) {
    if (rk_observed_steps(alone) == 0)
        return 1;
    size_t theirs = json_array_size(loaded_by(ranks, 0, 0));
    size_t own = json_array_size(loaded_by(alone, 0, 0));
    return theirs && own ? (double)own / (double)theirs : 1;
}

typedef struct {
    double sum, magnitude;
} row_mean;

// A mean, since one rank is given each row once for every microbatch.
static row_mean mean_row(const rk_extra_run *run, int step, const char *role) {
    double totals[3] = {0};
    for (int rank = 0; rank < run->world_size; rank++) {
        const json_t *checksums = json_object_get(rk_facts_of(run, rank, step), "checksums");
        for (int i = 0; i < RK_LENGTH(totals); i++)
            totals[i] += json_number_value(json_array_get(json_object_get(checksums, role), i));
    }
    double rows = fmax(totals[2], 1);
    return (row_mean){totals[0] / rows, totals[1] / rows};
}

static bool have_the_same_mean(const rk_paired_runs *pair, int step, const char *role) {
    row_mean theirs = mean_row(pair->ranks, step, role);
    row_mean own = mean_row(pair->alone, step, role);
    double limit = CHECKSUM_TOLERANCE * own.magnitude;
    return fabs(theirs.sum - own.sum) <= limit && fabs(theirs.magnitude - own.magnitude) <= limit;
}

// A loader's own tensors hold the samples that were replayed, however they are padded.
static bool have_the_same_rows(const rk_paired_runs *pair, int step, const char *role) {
    return have_the_same_mean(pair, step, role) ||
           have_the_same_mean(pair, step, rk_label_of("computed %s", role).text);
}

const char *rk_unlike_in(const rk_paired_runs *pair, int step) {
    const json_t *theirs = rk_facts_of(pair->ranks, 0, step);
    const json_t *own = rk_facts_of(pair->alone, 0, step);
    if (step == 0 && !rk_flag_in(own, "has_data"))
        return "no module was given the data, so the batches cannot be compared";
    if (!rk_flag_in(own, "is_as_recorded") || !json_array_size(loaded_by(pair->ranks, 0, step)) !=
                                                  !json_array_size(loaded_by(pair->alone, 0, step)))
        return "one rank takes its batches in other steps than the ranks do";
    if (!have_the_same_rows(pair, step, "inputs"))
        return "the ranks' inputs together are not those of one rank, as when rows are mixed or "
               "augmented after loading";
    if (!have_the_same_rows(pair, step, "targets"))
        return "the ranks' targets together are not those of one rank";
    if (rk_flag_in(theirs, "is_flat") != rk_flag_in(own, "is_flat") ||
        rk_integer_in(theirs, "settings") != rk_integer_in(own, "settings"))
        return "one rank has another optimizer";
    return NULL;
}

// The mean of such batches' means is not quite the mean of their rows, and few scripts mind.
static bool ends_an_epoch_unevenly(const rk_extra_run *run, int step) {
    const json_t *first = json_array_get(loaded_by(run, 0, step), 0);
    for (int rank = 0; rank < run->world_size; rank++)
        for (size_t i = 0; i < json_array_size(loaded_by(run, rank, step)); i++)
            if (!json_equal(json_array_get(loaded_by(run, rank, step), i), first))
                return rk_any_rank(run, step, "is_short");
    return false;
}

// Stages that are built from one seed look like replicas of a model that has only one of them.
static bool do_stages_share_a_weight(const rk_paired_runs *pair) {
    const rk_extra_run *run = pair->ranks;
    for (int rank = 1; rank < run->world_size; rank++) {
        const char *name = NULL;
        json_t *twin = NULL;
        if (rk_flag_in(rk_facts_of(run, rank, 0), "has_data"))
            continue;
        json_object_foreach(json_array_get(pair->twins, rank), name, twin) {
            const char *first = NULL;
            if (count_alike(json_array_get(pair->twins, 0), twin, &first) > 0)
                return true;
        }
    }
    return false;
}

static const char *doubt_of(const rk_extra_run *run, int last_step) {
    for (int step = 0; step <= last_step; step++)
        for (int rank = 0; rank < run->world_size; rank++) {
            const json_t *doubts = json_object_get(rk_facts_of(run, rank, step), "doubts");
            if (json_array_size(doubts) > 0)
                return json_string_value(json_array_get(doubts, 0));
        }
    return NULL;
}

const char *rk_doubt_in(const rk_paired_runs *pair, int step) {
    if (ends_an_epoch_unevenly(pair->ranks, step))
        return "an epoch ends with batches of unequal sizes";
    if (do_stages_share_a_weight(pair))
        return "the pipeline's stages start from equal weights, which one rank has only once";
    const char *doubt = doubt_of(pair->ranks, step);
    return doubt ? doubt : doubt_of(pair->alone, step);
}

#include "harness/exec/likeness.h"

#define INPUT_BITS (((uint64_t)1 << 48) - 1)

static bool is_sampled(const rk_transcript *transcript, int step) {
    for (int rank = 0; rank < transcript->world_size; rank++)
        if (!transcript->ranks[rank].conditions[step])
            return false;
    return true;
}

int rk_sampled_steps(const rk_transcript *transcript) {
    int steps = 0;
    while (steps < RK_SAMPLED_STEPS && is_sampled(transcript, steps))
        steps++;
    return steps;
}

static json_t *condition(const rk_transcript *transcript, int rank, int step, const char *name) {
    return json_object_get(transcript->ranks[rank].conditions[step], name);
}

typedef struct {
    const rk_transcript *job, *one_rank;
    int step;
} pair;

static bool is_same_everywhere(pair runs, const char *name) {
    for (int rank = 0; rank < runs.job->world_size; rank++)
        if (!json_equal(condition(runs.job, rank, runs.step, name),
                        condition(runs.one_rank, 0, runs.step, name)))
            return false;
    return true;
}

// Whether the ranks have, between them, the very entries that one rank has alone.
static bool is_shared_out(pair runs, const char *name) {
    json_t *whole = condition(runs.one_rank, 0, runs.step, name);
    json_t *together = json_object();
    bool agrees = true;
    for (int rank = 0; rank < runs.job->world_size; rank++) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(condition(runs.job, rank, runs.step, name), key, value) {
            agrees = agrees && json_equal(value, json_object_get(whole, key));
            json_object_set(together, key, value);
        }
    }
    agrees = agrees && json_object_size(together) == json_object_size(whole);
    json_decref(together);
    return agrees;
}

static bool has_data(const rk_transcript *transcript, int rank, int step) {
    return json_is_integer(condition(transcript, rank, step, "inputs"));
}

static uint64_t total_of(const rk_transcript *transcript, int step, const char *name) {
    uint64_t sum = 0;
    for (int rank = 0; rank < transcript->world_size; rank++)
        sum += json_integer_value(condition(transcript, rank, step, name));
    return sum & INPUT_BITS;
}

// A rank that is given no data is a later stage, and one rank has no twin of its parameters.
static bool do_stages_share_a_name(pair runs) {
    for (int first = 0; first < runs.job->world_size; first++)
        for (int later = 0; later < runs.job->world_size; later++) {
            if (!has_data(runs.job, first, runs.step) || has_data(runs.job, later, runs.step))
                continue;
            const char *key = NULL;
            json_t *value = NULL;
            json_object_foreach(
                condition(runs.job, later, runs.step, "values"), key,
                value) if (json_object_get(condition(runs.job, first, runs.step, "values"),
                                           key)) return true;
        }
    return false;
}

static const char *difference_between(pair runs) {
    if (!is_sampled(runs.one_rank, runs.step))
        return "one rank takes fewer steps";
    if (!is_shared_out(runs, "values") || !is_shared_out(runs, "origins"))
        return "one rank starts from other parameters: they are sharded or resumed, or there is no "
               "seed";
    if (do_stages_share_a_name(runs))
        return "the pipeline's stages are more than the model of one rank";
    if (!has_data(runs.one_rank, 0, runs.step))
        return "no module was given the data, so the batches cannot be compared";
    if (total_of(runs.job, runs.step, "inputs") != total_of(runs.one_rank, runs.step, "inputs"))
        return "the ranks' batches together are not the batch of one rank";
    if (total_of(runs.job, runs.step, "targets") != total_of(runs.one_rank, runs.step, "targets"))
        return "the ranks' targets together are not those of one rank";
    if (!is_same_everywhere(runs, "settings"))
        return "the optimizer has other settings on one rank";
    return NULL;
}

int rk_like_steps(const rk_transcript *job, const rk_transcript *one_rank, const char **reason) {
    int sampled = rk_sampled_steps(job);
    int steps = 0;
    *reason = NULL;
    while (steps < sampled && !(*reason = difference_between((pair){job, one_rank, steps})))
        steps++;
    // Draws between steps show only from the second step on, but the first will have had its own.
    for (int step = 0; steps > 0 && step < sampled && is_sampled(one_rank, step); step++)
        if (!is_same_everywhere((pair){job, one_rank, step}, "random")) {
            *reason = "the ranks draw other random numbers than one rank does";
            return 0;
        }
    return steps;
}

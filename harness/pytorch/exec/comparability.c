#include "harness/pytorch/exec/comparability.h"

#include <float.h>

#define INPUT_BITS (((uint64_t)1 << 48) - 1)

static bool is_sampled(const rk_job_log *log, int step) {
    for (int rank = 0; rank < log->world_size; rank++)
        if (!log->ranks[rank].conditions[step])
            return false;
    return true;
}

int rk_sampled_steps(const rk_job_log *log) {
    int steps = 0;
    while (steps < RK_SAMPLED_STEPS && is_sampled(log, steps))
        steps++;
    return steps;
}

static json_t *condition(const rk_job_log *log, int rank, int step, const char *name) {
    return json_object_get(log->ranks[rank].conditions[step], name);
}

typedef struct {
    const rk_job_log *job, *one_rank;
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

static bool has_data(const rk_job_log *log, int rank, int step) {
    return json_is_integer(condition(log, rank, step, "inputs"));
}

static uint64_t total_of(const rk_job_log *log, int step, const char *name) {
    uint64_t sum = 0;
    for (int rank = 0; rank < log->world_size; rank++)
        sum += json_integer_value(condition(log, rank, step, name));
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

// Notes every way in which the runs differ in this step. False if there is none.
static bool differ(pair runs, rk_gaps *differences) {
    const struct {
        bool holds;
        const char *reason;
    } tests[] = {
        {!is_shared_out(runs, "values") || !is_shared_out(runs, "origins"),
         "one rank starts from other parameters: they are sharded or resumed, or there is no seed"},
        {do_stages_share_a_name(runs), "the pipeline's stages are more than the model of one rank"},
        {!has_data(runs.one_rank, 0, runs.step),
         "no module was given the data, so the batches cannot be compared"},
        {total_of(runs.job, runs.step, "inputs") != total_of(runs.one_rank, runs.step, "inputs"),
         "the ranks' batches together are not the batch of one rank"},
        {total_of(runs.job, runs.step, "targets") != total_of(runs.one_rank, runs.step, "targets"),
         "the ranks' targets together are not those of one rank"},
        {!is_same_everywhere(runs, "settings"), "the optimizer has other settings on one rank"},
    };
    for (int i = 0; i < RK_LENGTH(tests); i++)
        if (tests[i].holds)
            rk_rule_out(differences, RK_CHECK_REFERENCE, "%s", tests[i].reason);
    return !(rk_applied_checks(differences) & RK_CHECK_REFERENCE);
}

int rk_comparable_steps(const rk_job_log *job, const rk_job_log *one_rank, rk_gaps *differences) {
    int sampled = rk_sampled_steps(job);
    if (rk_sampled_steps(one_rank) < sampled)
        sampled = rk_sampled_steps(one_rank);
    int steps = 0;
    while (steps < sampled && !differ((pair){job, one_rank, steps}, differences))
        steps++;
    // Draws between steps show only from the second step on, but the first will have had its own.
    for (int step = 0; step < sampled; step++)
        if (!is_same_everywhere((pair){job, one_rank, step}, "random")) {
            rk_rule_out(differences, RK_CHECK_REFERENCE,
                        "the ranks draw other random numbers than one rank does");
            return 0;
        }
    return steps;
}

bool rk_has_moved(const rk_job_log *log, int steps) {
    enum { ROUNDING_UNITS = 160 };
    for (int rank = 0; rank < log->world_size; rank++)
        for (int step = 0; step < steps; step++) {
            double unit =
                json_is_true(condition(log, rank, step, "is_double")) ? DBL_EPSILON : FLT_EPSILON;
            if (json_number_value(condition(log, rank, step, "movement")) > ROUNDING_UNITS * unit)
                return true;
        }
    return false;
}

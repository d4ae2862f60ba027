#include "harness/check/reach.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check/tensor_divergence.h"

// More factors than this, among a tensor's ranks, are no pattern.
enum { MOST_FACTORS = 4 };

// One observation, held against the reference or against its original.
typedef struct {
    int rank;
    rk_difference difference;
    rk_tensor_pair pair; // its `seen` is NULL if the values could not be compared
} comparison;

// All that is known of one tensor.
typedef struct {
    const char *name;
    int64_t rows; // of the whole; 0 if that is not known
    int original;
    RK_ARRAY(comparison) all;
} comparisons;

static bool is_alike(rk_difference a, rk_difference b) {
    return a.kind == b.kind &&
           (a.kind != RK_IS_SCALED ||
            fabs(a.factor - b.factor) <= fabs(a.factor) * fmax(a.precision, b.precision));
}

static comparison compare(rk_tensor_pair pair, bool has_its_form) {
    comparison result = {pair.seen->rank, {.kind = RK_MATCHES}, {0}};
    bool is_absent = pair.seen->about->absent;
    if (!has_its_form)
        result.difference.kind = is_absent                   ? RK_IS_ABSENT
                                 : pair.other->about->absent ? RK_IS_PRESENT
                                                             : RK_OTHER_FORM;
    else if (!is_absent && rk_distance_between(pair.seen, pair.other, pair.first) > pair.limit)
        result = (comparison){result.rank, rk_difference_of(&pair), pair};
    return result;
}

static void forget_many_factors(comparisons *tensor) {
    rk_difference factors[MOST_FACTORS + 1];
    int count = 0;
    RK_EACH(one, tensor->all) {
        bool is_known = one->difference.kind != RK_IS_SCALED || count > MOST_FACTORS;
        for (int i = 0; i < count && !is_known; i++)
            is_known = is_alike(factors[i], one->difference);
        if (!is_known)
            factors[count++] = one->difference;
    }
    RK_EACH(one, tensor->all)
        if (count > MOST_FACTORS && one->difference.kind == RK_IS_SCALED)
            one->difference = (rk_difference){RK_OTHER_VALUES, .share = one->difference.share};
}

// False if memory ran out.
static bool label_rows(const comparisons *tensor, rk_difference way, rk_label *label) {
    bool *differs = calloc(tensor->rows + 1, sizeof *differs);
    if (!differs)
        return false;
    RK_EACH(one, tensor->all) {
        const rk_tensor_event *part = one->pair.seen ? one->pair.seen->about : NULL;
        int64_t first = part && part->first_row != RK_WHOLE_TENSOR ? part->first_row : 0;
        for (int64_t row = 0; part && is_alike(way, one->difference) && row < rk_row_count(part);
             row++)
            if (first + row >= 0 && first + row < tensor->rows)
                differs[first + row] |=
                    one->difference.is_of_all || rk_row_differs(&one->pair, row);
    }
    rk_rank_list rows = {0};
    for (int row = 0; row < tensor->rows; row++)
        if (differs[row])
            rk_rank_list_add(&rows, row);
    free(differs);
    if (rows.count > 0 && rows.count < tensor->rows) // as a list of ranks reads, with another noun
        *label = rk_label_of("row%s of %" PRId64, rk_rank_list_label(&rows).text + strlen("rank"),
                             tensor->rows);
    return true;
}

static bool can_join(const rk_reach_group *group, const rk_reach_group *added, int world_size) {
    return is_alike(group->difference, added->difference) &&
           group->is_on_all_holders == added->is_on_all_holders &&
           (added->is_on_all_holders || memcmp(group->ranks, added->ranks, world_size) == 0);
}

// The group that `added` has joined or become. It takes `added`'s ranks over. NULL if memory ran
// out.
static rk_reach_group *enter(rk_reach_groups *groups, rk_reach_group added, int world_size) {
    RK_EACH(group, *groups) {
        if (!can_join(group, &added, world_size))
            continue;
        group->holders_vary |= memcmp(group->ranks, added.ranks, world_size) != 0;
        for (int rank = 0; rank < world_size; rank++)
            group->ranks[rank] |= added.ranks[rank];
        free(added.ranks);
        double share = fmax(group->difference.share, added.difference.share);
        if (added.difference.precision < group->difference.precision)
            group->difference = added.difference;
        group->difference.share = share;
        group->original = group->original == added.original ? added.original : -1;
        return group;
    }
    if (RK_PUSH(groups, added))
        return &groups->items[groups->count - 1];
    free(added.ranks);
    return NULL;
}

// Adds the tensor to the group of those that differ in this way. False if memory ran out.
static bool add_way(rk_reach_groups *groups, const comparisons *tensor, rk_difference way,
                    int world_size) {
    rk_reach_group added = {way, .ranks = calloc(world_size, sizeof(bool)),
                            .is_on_all_holders = true, .original = tensor->original};
    if (!added.ranks)
        return false;
    RK_EACH(one, tensor->all) {
        bool is_so = is_alike(way, one->difference);
        added.is_on_all_holders &= is_so;
        if (is_so && one->rank >= 0)
            added.ranks[one->rank] = true;
        if (is_so)
            added.difference.share = fmax(added.difference.share, one->difference.share);
    }
    rk_reach_group *group = enter(groups, added, world_size);
    rk_reached_tensor reached = {.name = tensor->name};
    return group && label_rows(tensor, way, &reached.rows) && RK_PUSH(&group->tensors, reached);
}

// Empties `tensor`. False if memory ran out.
static bool add_tensor(rk_reach_groups *groups, comparisons *tensor, int world_size) {
    forget_many_factors(tensor);
    rk_difference ways[RK_MATCHES + 1 + MOST_FACTORS];
    int count = 0;
    bool ok = true;
    RK_EACH(one, tensor->all) {
        bool is_known = false;
        for (int i = 0; i < count && !is_known; i++)
            is_known = is_alike(ways[i], one->difference);
        if (!is_known && count < RK_LENGTH(ways))
            ok = ok && add_way(groups, tensor, ways[count++] = one->difference, world_size);
    }
    free(tensor->all.items);
    return ok;
}

static bool add_copies(rk_reach *reach, rk_observation_run run, int64_t rows,
                       rk_tolerance tolerance) {
    comparisons tensor = {.rows = rows, .original = -1};
    const rk_observation *original = NULL;
    bool ok = true;
    for (const rk_observation *seen = run.first; seen < run.end && ok; seen++) {
        if (rk_is_empty_part(seen->about))
            continue;
        if (!original || original->about->first_row != seen->about->first_row) {
            tensor.original = original ? -1 : seen->rank;
            tensor.name = seen->about->name;
            original = seen;
            continue;
        }
        ok = RK_PUSH(&tensor.all, compare((rk_tensor_pair){seen, original, .tolerance = tolerance},
                                          rk_have_one_form(seen->about, original->about)));
    }
    return add_tensor(&reach->copies, &tensor, reach->world_size) && ok;
}

typedef struct {
    const rk_evidence *evidence;
    const rk_job_record *job;
    rk_observation_run sorted; // the job's, in the step
} step_record;

static bool add_wanted(rk_reach *reach, const step_record *step, const rk_observation *wanted,
                       rk_tolerance tolerance) {
    rk_observation_run run = rk_observations_of(step->sorted, wanted);
    const rk_tensor_event *whole = wanted->about;
    comparisons tensor = {whole->name, whole->absent ? 0 : rk_row_count(whole), .original = -1};
    bool ok = RK_PUSH(&reach->names, whole->name) && add_copies(reach, run, tensor.rows, tolerance);
    for (const rk_observation *seen = run.first; seen < run.end && ok; seen++) {
        bool fits = rk_is_part_of(seen->about, whole, step->evidence->dtype);
        rk_tensor_pair pair = {seen, wanted, .tolerance = tolerance};
        if (fits && !whole->absent) {
            pair.first = rk_first_element(seen->about);
            pair.limit = pair.tolerance.limit = rk_limit_for(seen->about, whole, tolerance);
        }
        comparison one = compare(pair, fits);
        if (one.difference.kind == RK_MATCHES && tolerance.too_wide)
            one.difference.kind = RK_UNCHECKED;
        ok = (fits && rk_is_empty_part(seen->about)) || RK_PUSH(&tensor.all, one);
    }
    if (rk_is_left_out(step->evidence, step->job, run, wanted))
        ok = ok && RK_PUSH(&tensor.all, (comparison){-1, {.kind = RK_UNOBSERVED}, {0}});
    return add_tensor(&reach->reference, &tensor, reach->world_size) && ok;
}

static bool add_unexpected(rk_reach *reach, const step_record *step, rk_observation_run run) {
    comparisons tensor = {run.first->about->name, .original = -1};

    bool ok = add_copies(reach, run, 0, (rk_tolerance){0});
    for (const rk_observation *seen = run.first; seen < run.end && ok; seen++)
        if (step->evidence->reference.world_size > 0)
            ok = RK_PUSH(&tensor.all, (comparison){seen->rank, {.kind = RK_UNEXPECTED}, {0}});
    return add_tensor(&reach->reference, &tensor, reach->world_size) && ok;
}

static int by_name(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

bool rk_reach_has(const rk_reach *reach, const char *name) {
    return reach->names.count > 0 &&
           bsearch(&name, reach->names.items, reach->names.count, sizeof name, by_name);
}

static rk_status add_step(rk_reach *reach, const step_record *record, int step, rk_error *error) {
    const rk_job_record *reference = &record->evidence->reference;
    for (int i = 0; i < reference->observations.count; i++) {
        rk_tolerance tolerance;
        if (reference->observations.items[i].step != step)
            continue;
        if (rk_tolerance_of(record->evidence, i, &tolerance, error) != RK_OK)
            return error->status;
        if (!add_wanted(reach, record, &reference->observations.items[i], tolerance))
            return rk_error_no_memory(error);
    }
    if (reach->names.count > 0)
        qsort(reach->names.items, reach->names.count, sizeof *reach->names.items, by_name);
    for (rk_observation_run run = {.end = record->sorted.first}; run.end < record->sorted.end;) {
        run = rk_observations_of(record->sorted, run.end);
        if (!rk_reach_has(reach, run.first->about->name) && !add_unexpected(reach, record, run))
            return rk_error_no_memory(error);
    }
    return RK_OK;
}

// Stable, so that within a kind the reference's order stays.
static void sort_by_kind(rk_reach_groups *groups) {
    for (int i = 1; i < groups->count; i++)
        for (rk_reach_group *at = &groups->items[i];
             at > groups->items && at[-1].difference.kind > at->difference.kind; at--) {
            rk_reach_group later = at[-1];
            at[-1] = *at;
            *at = later;
        }
}

rk_status rk_measure_reach(const rk_evidence *evidence, const rk_job_record *job, int step,
                           rk_reach *reach, rk_error *error) {
    *reach = (rk_reach){.world_size = job->world_size};
    rk_observation *observations = calloc(job->observations.count + 1, sizeof *observations);
    if (!observations)
        return rk_error_no_memory(error);
    size_t count = 0;
    RK_EACH(seen, job->observations)
        if (seen->step == step)
            observations[count++] = *seen;
    qsort(observations, count, sizeof *observations, rk_by_tensor_row_and_rank);
    step_record record = {evidence, job, {observations, observations + count}};
    rk_status status = add_step(reach, &record, step, error);
    free(observations);
    sort_by_kind(&reach->copies);
    sort_by_kind(&reach->reference);
    return status;
}

static void close_groups(rk_reach_groups *groups) {
    RK_EACH(group, *groups) {
        free(group->tensors.items);
        free(group->ranks);
    }
    free(groups->items);
}

void rk_reach_close(rk_reach *reach) {
    close_groups(&reach->copies);
    close_groups(&reach->reference);
    free(reach->names.items);
}

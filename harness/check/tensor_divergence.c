#include "harness/check/tensor_divergence.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int compare_tensors(const rk_observation *a, const rk_observation *b) {
    return a->step != b->step ? RK_COMPARE(a->step, b->step)
                              : strcmp(a->about->name, b->about->name);
}

int rk_by_tensor_row_and_rank(const void *left, const void *right) {
    const rk_observation *a = left;
    const rk_observation *b = right;
    int order = compare_tensors(a, b);
    if (!order)
        order = RK_COMPARE(a->about->first_row, b->about->first_row);
    if (!order)
        order = RK_COMPARE(a->rank, b->rank);
    return order ? order : RK_COMPARE(a->order, b->order);
}

rk_observation_run rk_observations_of(rk_observation_run sorted, const rk_observation *like) {
    const rk_observation *low = sorted.first;
    for (const rk_observation *high = sorted.end; low < high;) {
        const rk_observation *middle = low + (high - low) / 2;
        if (compare_tensors(middle, like) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    rk_observation_run run = {low, low};
    while (run.end < sorted.end && compare_tensors(run.end, like) == 0)
        run.end++;
    return run;
}

static rk_label form_of(const rk_tensor_event *about) {
    if (about->absent)
        return rk_label_of("absent");
    rk_label label =
        rk_label_of("%s%s", rk_dtype_name(about->dtype), rk_shape_label(about->shape).text);
    if (about->first_row != RK_WHOLE_TENSOR)
        rk_text_append(label.text, sizeof label.text, " from row %" PRId64, about->first_row);
    return label;
}

bool rk_have_one_form(const rk_tensor_event *a, const rk_tensor_event *b) {
    if (a->absent || b->absent)
        return a->absent == b->absent;
    return a->dtype == b->dtype && rk_shape_equal(a->shape, b->shape);
}

static bool claim(rk_finding *finding, rk_finding_kind kind, const rk_observation *seen) {
    if (!rk_finding_claim(finding, kind, seen->step))
        return false;
    finding->tensor = rk_label_of("%s", seen->about->name);
    rk_finding_say(finding, "%s ", seen->about->name);
    return true;
}

// Copies go through the same arithmetic on the same numbers, so they must be exactly equal.
static void compare_copies(const rk_observation *original, const rk_observation *copy,
                           rk_finding *finding) {
    bool one_form = rk_have_one_form(original->about, copy->about);
    double distance = one_form && !copy->about->absent ? rk_distance_between(copy, original, 0) : 0;
    if ((one_form && distance == 0) || !claim(finding, RK_REPLICA_DIVERGENCE, copy))
        return;
    rk_finding_add_rank(finding, original->rank);
    rk_finding_add_rank(finding, copy->rank);
    finding->error = distance;
    if (one_form)
        rk_finding_say(finding,
                       "differs by %.2g between rank %d and rank %d, whose copies must be equal",
                       distance, original->rank, copy->rank);
    else
        rk_finding_say(finding, "is %s on rank %d, but %s on rank %d",
                       form_of(original->about).text, original->rank, form_of(copy->about).text,
                       copy->rank);
}

bool rk_is_empty_part(const rk_tensor_event *about) {
    return about->first_row != RK_WHOLE_TENSOR && about->shape.extent[0] == 0;
}

static void check_copies(rk_observation_run run, rk_finding *finding) {
    const rk_observation *original = NULL;
    for (const rk_observation *seen = run.first; seen < run.end; seen++) {
        if (rk_is_empty_part(seen->about))
            continue;
        if (original && original->about->first_row == seen->about->first_row)
            compare_copies(original, seen, finding);
        else
            original = seen;
    }
}

bool rk_is_part_of(const rk_tensor_event *part, const rk_tensor_event *whole, rk_dtype job_dtype) {
    if (part->absent || whole->absent)
        return part->absent == whole->absent;
    if (part->dtype != whole->dtype && (part->dtype != job_dtype || whole->dtype != RK_F32))
        return false;
    if (part->first_row == RK_WHOLE_TENSOR)
        return rk_shape_equal(part->shape, whole->shape);
    return part->shape.axes == whole->shape.axes &&
           rk_shape_equal(rk_shape_of_row(part->shape), rk_shape_of_row(whole->shape)) &&
           part->first_row >= 0 &&
           part->first_row <= whole->shape.extent[0] - part->shape.extent[0];
}

double rk_limit_for(const rk_tensor_event *part, const rk_tensor_event *whole,
                    rk_tolerance tolerance) {
    bool was_rounded = part->dtype != whole->dtype; // to be stored
    return tolerance.limit + (was_rounded ? tolerance.largest * rk_dtype_epsilon(part->dtype) : 0);
}

int64_t rk_first_element(const rk_tensor_event *part) {
    return part->first_row == RK_WHOLE_TENSOR
               ? 0
               : part->first_row * rk_shape_count(rk_shape_of_row(part->shape));
}

static void compare_with_reference(const rk_observation *seen, const rk_observation *wanted,
                                   rk_dtype job_dtype, rk_tolerance tolerance,
                                   rk_examination *result) {
    rk_finding *finding = &result->finding;
    result->compared += !tolerance.too_wide;
    if (tolerance.too_wide && result->unchecked++ == 0)
        result->first_unchecked = rk_label_of("%s", wanted->about->name);
    if (!rk_is_part_of(seen->about, wanted->about, job_dtype)) {
        if (!claim(finding, RK_REFERENCE_DIVERGENCE, seen))
            return;
        rk_finding_add_rank(finding, seen->rank);
        rk_finding_say(finding, "is %s on rank %d, but %s in the reference",
                       form_of(seen->about).text, seen->rank, form_of(wanted->about).text);
        return;
    }
    if (seen->about->absent)
        return;
    tolerance.limit = rk_limit_for(seen->about, wanted->about, tolerance);
    int64_t first = rk_first_element(seen->about);
    double distance = rk_distance_between(seen, wanted, first);
    if (distance > 0)
        result->worst_ratio = fmax(result->worst_ratio, distance / tolerance.limit);
    if (distance <= tolerance.limit || !claim(finding, RK_REFERENCE_DIVERGENCE, seen))
        return;
    rk_finding_add_rank(finding, seen->rank);
    finding->error = distance;
    finding->tolerance = tolerance.limit;
    int64_t element = rk_farthest_element(seen, wanted, first);
    rk_finding_say(
        finding, "on rank %d has %.7g at element %" PRId64 ", where the reference has %.7g",
        seen->rank, rk_dtype_load(seen->about->dtype, seen->values, element), first + element,
        rk_dtype_load(wanted->about->dtype, wanted->values, first + element));
}

static bool covers(rk_observation_run run, const rk_tensor_event *whole) {
    int64_t reached = 0;
    for (const rk_observation *seen = run.first; seen < run.end; seen++) {
        if (seen->about->first_row == RK_WHOLE_TENSOR)
            return true;
        if (seen->about->first_row <= reached &&
            seen->about->first_row + seen->about->shape.extent[0] > reached)
            reached = seen->about->first_row + seen->about->shape.extent[0];
    }
    return run.first < run.end && reached >= whole->shape.extent[0];
}

static bool all_ranks_got_past(const rk_job_record *job, int step) {
    for (const rk_rank_record *rank = job->ranks; rank < job->ranks + job->world_size; rank++)
        if (rank->step <= step && !(rank->exit && rank->exit->status == RK_OK))
            return false;
    return true;
}

// A restart answers for the steps from its checkpoint on, and the attempt before it for the others.
static bool must_observe(const rk_evidence *evidence, const rk_job_record *job, int step) {
    if (job == &evidence->interrupted)
        return step < evidence->job.first_step;
    return step >= job->first_step && all_ranks_got_past(job, step);
}

bool rk_is_left_out(const rk_evidence *evidence, const rk_job_record *job, rk_observation_run run,
                    const rk_observation *wanted) {
    return !covers(run, wanted->about) && must_observe(evidence, job, wanted->step);
}

// In the reference's order, so that within a step the first tensor to be computed is named.
static rk_status check_against_reference(const rk_evidence *evidence, const rk_job_record *job,
                                         rk_observation_run sorted, bool *checked,
                                         rk_examination *result, rk_error *error) {
    for (int i = 0; i < evidence->reference.observations.count; i++) {
        const rk_observation *wanted = &evidence->reference.observations.items[i];
        rk_tolerance tolerance;
        if (wanted->about->first_row != RK_WHOLE_TENSOR)
            return rk_error_set(error, RK_INVALID, "the reference must observe %s whole",
                                wanted->about->name);
        if (rk_tolerance_of(evidence, i, &tolerance, error) != RK_OK)
            return error->status;
        rk_observation_run run = rk_observations_of(sorted, wanted);
        check_copies(run, &result->finding);
        for (const rk_observation *seen = run.first; seen < run.end; seen++) {
            compare_with_reference(seen, wanted, evidence->dtype, tolerance, result);
            checked[seen - sorted.first] = true;
        }
        if (rk_is_left_out(evidence, job, run, wanted) &&
            claim(&result->finding, RK_REFERENCE_DIVERGENCE, wanted))
            rk_finding_say(&result->finding, "is in the reference, but the ranks have %s of it",
                           run.first < run.end ? "only a part" : "nothing");
    }
    return RK_OK;
}

static void check_the_rest(const rk_evidence *evidence, rk_observation_run sorted,
                           const bool *checked, rk_finding *finding) {
    for (rk_observation_run run = {.end = sorted.first}; run.end < sorted.end;) {
        run = rk_observations_of(sorted, run.end);
        if (checked[run.first - sorted.first])
            continue;
        check_copies(run, finding);
        if (evidence->reference.world_size > 0 &&
            claim(finding, RK_REFERENCE_DIVERGENCE, run.first)) {
            rk_finding_add_rank(finding, run.first->rank);
            rk_finding_say(finding, "is on rank %d, but not in the reference", run.first->rank);
        }
    }
}

// It would pass for a copy, and be reported as one that differs.
static rk_status refuse_repeats(rk_observation_run sorted, rk_error *error) {
    for (const rk_observation *seen = sorted.first; seen + 1 < sorted.end; seen++)
        if (compare_tensors(seen, seen + 1) == 0 && seen->rank == seen[1].rank &&
            !rk_is_empty_part(seen->about) && !rk_is_empty_part(seen[1].about) &&
            seen->about->first_row == seen[1].about->first_row)
            return rk_error_set(
                error, RK_INVALID,
                "rank %d observed %s twice in step %d; use another name, or end the step",
                seen->rank, seen->about->name, seen->step);
    return RK_OK;
}

rk_status rk_check_tensors(const rk_evidence *evidence, const rk_job_record *job,
                           rk_examination *result, rk_error *error) {
    size_t count = job->observations.count;
    rk_observation *observations = calloc(count + 1, sizeof *observations);
    bool *checked = calloc(count + 1, sizeof *checked);
    rk_status status = RK_OK;
    result->resolution = rk_resolution_of(evidence->dtype);
    if (observations && checked) {
        for (size_t i = 0; i < count; i++)
            observations[i] = job->observations.items[i];
        qsort(observations, count, sizeof *observations, rk_by_tensor_row_and_rank);
        rk_observation_run sorted = {observations, observations + count};
        status = refuse_repeats(sorted, error);
        if (status == RK_OK)
            status = check_against_reference(evidence, job, sorted, checked, result, error);
        check_the_rest(evidence, sorted, checked, &result->finding);
    } else {
        status = rk_error_no_memory(error);
    }
    free(observations);
    free(checked);
    return status;
}

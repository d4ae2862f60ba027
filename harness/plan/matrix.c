#include "harness/plan/matrix.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/plan/topology_text.h"
#include "runtime/base/random.h"
#include "runtime/train/failures/keys.h"

void rk_matrix_close(rk_matrix *matrix) {
    RK_EACH(plan, matrix->plans)
        rk_plan_close(plan);
    free(matrix->plans.items);
}

// An empty list allows any.
static bool allows(rk_words words, const char *word) {
    RK_EACH(each, words)
        if (strcmp(*each, word) == 0)
            return true;
    return words.count == 0;
}

static bool allows_case(rk_words patterns, const rk_case *subject) {
    RK_EACH(pattern, patterns)
        if (rk_case_matches(subject, *pattern))
            return true;
    return patterns.count == 0;
}

// A cell but for its seed.
typedef struct {
    const char *backend, *device;
    const rk_case *subject;
    rk_topology topology;
    rk_variant variant;
} candidate;

static bool has_topology(const candidate *cell, const char *text) {
    rk_topology named;
    rk_error ignored;
    return rk_parse_topology(text, &named, &ignored) == RK_OK &&
           rk_is_same_topology(cell->subject, &cell->topology, &named);
}

static bool allows_topology(const rk_selection *rule, const candidate *cell) {
    rk_topology with_batch = cell->topology;
    if (with_batch.batch == 0)
        with_batch.batch = cell->subject->batch;
    RK_EACH(text, rule->topologies)
        if (has_topology(cell, *text))
            return true;
    RK_EACH(text, rule->partial_topologies)
        if (rk_topology_agrees_with(&with_batch, *text))
            return true;
    return rule->topologies.count + rule->partial_topologies.count == 0;
}

static bool is_other(const char *only, const char *word) {
    return only && strcmp(only, word) != 0;
}

static bool is_filtered_out(const rk_cell_filter *filter, const candidate *cell) {
    const char *variant = rk_variant_name(cell->variant);
    for (int i = 0; i < filter->exclusion_count; i++) {
        const rk_selection *rule = &filter->exclusions[i];
        if (allows(rule->backends, cell->backend) && allows(rule->devices, cell->device) &&
            allows(rule->variants, variant) && allows_case(rule->patterns, cell->subject) &&
            allows_topology(rule, cell) &&
            (int64_t)rk_most_ranks(&cell->topology) * cell->topology.dev > rule->gpus_over)
            return true;
    }
    if (filter->is_on_installed && !rk_is_on_installed(cell->subject))
        return true;
    bool is_elsewhere =
        is_other(filter->backend, cell->backend) || is_other(filter->device, cell->device);
    return !allows_case(filter->patterns, cell->subject) || is_other(filter->variant, variant) ||
           (is_elsewhere && !cell->subject->command);
}

// NULL if memory ran out.
static rk_plan *plan_for(rk_matrix *matrix, const candidate *cell) {
    RK_EACH(plan, matrix->plans)
        if (strcmp(plan->backend, cell->backend) == 0 && strcmp(plan->device, cell->device) == 0 &&
            rk_plan_has_commands(plan) == (cell->subject->command != NULL))
            return plan;
    return RK_PUSH(&matrix->plans, (rk_plan){.backend = cell->backend, .device = cell->device})
               ? &matrix->plans.items[matrix->plans.count - 1]
               : NULL;
}

typedef struct {
    rk_matrix *matrix;
    const rk_selection *selection;
    const rk_cell_filter *filter;
    candidate cell;
    rk_error *error;
} builder;

static rk_status add_seeds(builder *self) {
    const candidate *cell = &self->cell;
    rk_plan *plan = plan_for(self->matrix, cell);
    rk_status status = plan ? RK_OK : rk_error_no_memory(self->error);
    int count = cell->subject->command ? 0 : self->selection->seeds.count;
    for (int i = 0; status == RK_OK && (i == 0 || i < count); i++)
        status =
            rk_plan_add(plan, cell->subject, &cell->topology, cell->variant,
                        count ? self->selection->seeds.items[i] : (rk_seeds){0, 1}, self->error);
    return status;
}

static rk_status add_topology(builder *self, const char *text) {
    rk_status status = rk_parse_topology(text, &self->cell.topology, self->error);
    rk_variant first = rk_has_faulty_variant(self->cell.subject) ? RK_FAULTY : RK_FIXED;
    rk_variant last = rk_is_on_installed(self->cell.subject) ? RK_FAULTY : RK_FIXED;
    for (rk_variant variant = first; status == RK_OK && variant <= last; variant++) {
        self->cell.variant = variant;
        if (allows(self->selection->variants, rk_variant_name(variant)) &&
            !is_filtered_out(self->filter, &self->cell))
            status = add_seeds(self);
    }
    return status;
}

static rk_status add_own_topologies(builder *self) {
    const rk_case *subject = self->cell.subject;
    if (rk_is_on_installed(subject))
        return add_topology(self, rk_showing_topology(subject));
    for (int i = 0; i < RK_MAX_CASE_TOPOLOGIES && subject->topologies[i]; i++)
        if (add_topology(self, subject->topologies[i]) != RK_OK)
            return rk_error_prefix(self->error, "%s", rk_case_file(subject));
    return RK_OK;
}

static rk_status add_case(builder *self) {
    const rk_selection *selection = self->selection;
    if (selection->topologies.count + selection->partial_topologies.count == 0)
        return add_own_topologies(self);
    RK_EACH(text, selection->topologies)
        if ((strcmp(*text, RK_OWN_TOPOLOGIES) == 0 ? add_own_topologies(self)
                                                   : add_topology(self, *text)) != RK_OK)
            return self->error->status;
    RK_EACH(text, selection->partial_topologies)
        if (add_topology(self, *text) != RK_OK)
            return self->error->status;
    return RK_OK;
}

static rk_status add_platform(builder *self, rk_case_list cases, const char *backend,
                              const char *device) {
    const rk_selection *selection = self->selection;
    bool is_nccl = strcmp(backend, "nccl") == 0;
    self->cell.backend = backend;
    self->cell.device = device ? device : is_nccl ? "cuda" : "cpu";
    if (is_nccl && strcmp(self->cell.device, "cpu") == 0 && selection->devices.count > 1)
        return RK_OK;
    RK_EACH(subject, cases) {
        self->cell.subject = *subject;
        if (!(*subject)->command && add_case(self) != RK_OK)
            return self->error->status;
    }
    return RK_OK;
}

static rk_status add_commands(builder *self, rk_case_list cases) {
    self->cell.backend = RK_COMMAND_BACKEND;
    RK_EACH(subject, cases) {
        if (!(*subject)->command)
            continue;
        self->cell.subject = *subject;
        self->cell.device = rk_device_of_command((*subject)->command);
        if (add_case(self) != RK_OK)
            return self->error->status;
    }
    return RK_OK;
}

rk_status rk_matrix_add(rk_matrix *matrix, const rk_catalogue *catalogue,
                        const rk_selection *selection, const rk_cell_filter *filter,
                        rk_error *error) {
    builder self = {.matrix = matrix, .selection = selection, .filter = filter, .error = error};
    rk_words backends =
        selection->backends.count ? selection->backends : (rk_words){(const char *[]){"sim"}, 1, 1};
    rk_words devices =
        selection->devices.count ? selection->devices : (rk_words){(const char *[]){NULL}, 1, 1};
    rk_case_list cases = {0};
    rk_status status = RK_OK;
    if (!selection->subject)
        status = rk_select_cases(catalogue, selection->patterns.items, selection->patterns.count,
                                 &cases, error);
    else if (!RK_PUSH(&cases, selection->subject))
        status = rk_error_no_memory(error);
    RK_EACH(backend, backends)
        RK_EACH(device, devices)
            if (status == RK_OK)
                status = add_platform(&self, cases, *backend, *device);
    if (status == RK_OK)
        status = add_commands(&self, cases);
    free(cases.items);
    return status;
}

static uint64_t digest_of(const rk_plan *plan, uint64_t digest) {
    digest = rk_rng_for(rk_rng_for(digest, plan->backend).key, plan->device).key;
    RK_EACH(range, plan->seed_ranges) {
        digest = rk_random_bits(digest ^ plan->keys.items[range->pairing], range->variant);
        digest = rk_random_bits(rk_random_bits(digest, range->seeds.first), range->seeds.count);
    }
    return digest;
}

void rk_matrix_seal(rk_matrix *matrix, rk_shard shard, int repeats) {
    uint64_t digest = repeats;
    matrix->shard = shard;
    matrix->repeats = repeats;
    RK_EACH(plan, matrix->plans) {
        rk_plan_seal(plan, matrix->cells, shard, repeats);
        matrix->cells += plan->cells;
        matrix->samples += rk_plan_size(plan);
        digest = digest_of(plan, digest);
    }
    matrix->digest = rk_label_of("%016" PRIx64, digest);
}

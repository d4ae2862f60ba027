#include "reports/run.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "reports/result.h"

struct rk_owned {
    struct rk_owned *next;
    max_align_t bytes[];
};

void *rk_run_allocate(rk_run *run, int64_t bytes) {
    struct rk_owned *block = malloc(sizeof *block + bytes);
    if (!block)
        return NULL;
    block->next = run->owned;
    run->owned = block;
    return block->bytes;
}

void rk_run_close(rk_run *run) {
    for (struct rk_owned *block = run->owned, *next = NULL; block; block = next) {
        next = block->next;
        free(block);
    }
    *run = (rk_run){0};
}

bool rk_run_is_complete(const rk_run *run) {
    return run->shards_finished == run->shard_count && run->cell_count >= run->planned_cells;
}

static int by_name_and_shard(const void *left, const void *right) {
    const rk_fact *a = left;
    const rk_fact *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : (a->shard > b->shard) - (a->shard < b->shard);
}

const char *rk_run_fact(const rk_run *run, int shard, const char *name) {
    const rk_fact *found = bsearch(&(rk_fact){.name = name, .shard = shard}, run->facts,
                                   run->fact_count, sizeof(rk_fact), by_name_and_shard);
    return found ? found->value : "";
}

const rk_case_note *rk_run_case(const rk_run *run, const char *name) {
    for (int i = 0; i < run->case_count; i++)
        if (strcmp(run->cases[i].name, name) == 0)
            return &run->cases[i];
    return NULL;
}

int rk_order_series(const rk_stored_cell *a, const rk_stored_cell *b) {
    int order = strcmp(a->case_name, b->case_name);
    order = order ? order : strcmp(a->variant, b->variant);
    order = order ? order : strcmp(a->topology, b->topology);
    order = order ? order : strcmp(a->backend, b->backend);
    return order ? order : strcmp(a->device, b->device);
}

int rk_order_cells(const rk_stored_cell *a, const rk_stored_cell *b) {
    int order = rk_order_series(a, b);
    return order ? order : (a->seed > b->seed) - (a->seed < b->seed);
}

const char *rk_state_word(const rk_stored_cell *cell) {
    static const char *const words[RK_CELL_STATES] = {[RK_CELL_SKIPPED] = "skipped",
                                                      [RK_CELL_FLAKY] = "flaky",
                                                      [RK_CELL_ERRED] = "error",
                                                      [RK_CELL_FAILED] = "failed"};
    if (cell->state != RK_CELL_PASSED)
        return words[cell->state];
    if (rk_passed_unchecked(cell))
        return "unchecked";
    return strcmp(cell->variant, "faulty") != 0 ? "clean" : cell->expected ? "shown" : "hidden";
}

bool rk_ran_on_stand_ins(const rk_stored_cell *cell) {
    return strcmp(cell->device, RK_STAND_IN_DEVICE) == 0;
}

static int by_size(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

void rk_sort_numbers(double *numbers, int count) {
    if (count > 1)
        qsort(numbers, count, sizeof *numbers, by_size);
}

double rk_median(const double *ascending, int count) {
    return (ascending[(count - 1) / 2] + ascending[count / 2]) / 2;
}

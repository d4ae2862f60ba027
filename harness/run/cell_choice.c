#include "harness/run/cell_choice.h"

#include <inttypes.h>
#include <stdlib.h>

#include "harness/run/database.h"
#include "reports/installed.h"
#include "reports/store/load.h"

static rk_cell_filter filter_of(const rk_cell_request *request) {
    return (rk_cell_filter){.patterns = request->patterns,
                            .variant = request->variant,
                            .backend = request->backend,
                            .device = request->device,
                            .is_on_installed = request->is_on_installed};
}

// The request's patterns, backend and device stand in where the selection names none, and its
// seeds anyway.
static rk_status add_with_request(rk_cell_choice *choice, rk_selection selection,
                                  const rk_cell_filter *filter, const rk_cell_request *request,
                                  rk_error *error) {
    rk_seeds seeds = request->seeds;
    if (selection.patterns.count == 0)
        selection.patterns = request->patterns;
    if (selection.backends.count == 0)
        selection.backends = RK_WORDS_OF(request->backend);
    if (selection.devices.count == 0)
        selection.devices = RK_WORDS_OF(request->device);
    if (request->has_seeds) {
        selection.seeds.items = &seeds;
        selection.seeds.count = 1;
    }
    return rk_matrix_add(&choice->matrix, &choice->catalogue, &selection, filter, error);
}

static rk_status choose_from_file(rk_cell_choice *choice, const rk_cell_request *request,
                                  rk_error *error) {
    if (rk_matrix_file_open(&choice->file, request->matrix, &choice->catalogue, error) != RK_OK)
        return error->status;
    rk_cell_filter filter = filter_of(request);
    filter.exclusions = choice->file.exclusions.items;
    filter.exclusion_count = choice->file.exclusions.count;
    RK_EACH(selection, choice->file.selections)
        if (add_with_request(choice, *selection, &filter, request, error) != RK_OK)
            return rk_error_prefix(error, "%s", request->matrix);
    return choice->matrix.plans.count
               ? RK_OK
               : rk_error_set(error, RK_SYSTEM, "no cell ran: none of %s is left to run",
                              request->matrix);
}

static rk_status choose_by_name(rk_cell_choice *choice, const rk_cell_request *request,
                                rk_error *error) {
    rk_cell_filter filter = filter_of(request);
    if (add_with_request(choice, (rk_selection){.topologies = request->topologies}, &filter,
                         request, error) != RK_OK)
        return error->status;
    if (request->is_on_installed && choice->matrix.plans.count == 0)
        return rk_error_set(error, RK_INVALID, RK_NOTHING_FOR_INSTALLED ", and none of these does");
    return choice->matrix.plans.count
               ? RK_OK
               : rk_error_set(error, RK_SYSTEM,
                              "no cell ran: none of the cases has a faulty variant");
}

static rk_status load_last_run(rk_run *run, const rk_cell_request *request, rk_error *error) {
    rk_store store;
    int64_t id = 0;
    rk_status status = rk_open_runs(&store, request->failures_of, &id, error);
    if (status == RK_OK && !rk_store_load_run(&store, id, run))
        status = rk_store_problem(&store, error);
    rk_store_close(&store);
    return status;
}

static rk_status choose_failures(rk_cell_choice *choice, const rk_cell_request *request,
                                 rk_error *error) {
    const rk_run *run = &choice->last_run;
    if (load_last_run(&choice->last_run, request, error) != RK_OK)
        return error->status;
    if (rk_is_installed_run(run))
        return rk_error_set(error, RK_INVALID,
                            "run %" PRId64
                            " was made with --installed, so it has no failures to run again",
                            run->id);
    rk_cell_filter filter = filter_of(request);
    for (const rk_stored_cell *cell = run->cells; cell < run->cells + run->cell_count; cell++) {
        if (!rk_is_in_trouble(cell))
            continue;
        const char *device = rk_ran_on_stand_ins(cell) ? "cuda" : cell->device;
        const rk_case *subject = rk_catalogue_find(&choice->catalogue, cell->case_name);
        if (!subject)
            return rk_error_set(
                error, RK_INVALID,
                "run %" PRId64
                ": there is no case '%s'; if it is from a folder, give --cases DIR again",
                run->id, cell->case_name);
        rk_selection one = {
            .subject = subject,
            .patterns = RK_WORDS_OF(cell->case_name),
            .variants = RK_WORDS_OF(cell->variant),
            .backends = RK_WORDS_OF(cell->backend),
            .devices = RK_WORDS_OF(device),
            .topologies = RK_WORDS_OF(cell->topology),
            .seeds = {&(rk_seeds){cell->seed, 1}, 1, 0},
        };
        if (rk_matrix_add(&choice->matrix, &choice->catalogue, &one, &filter, error) != RK_OK)
            return rk_error_prefix(error, "run %" PRId64, run->id);
    }
    if (choice->matrix.plans.count > 0)
        return RK_OK;
    return rk_error_set(error, RK_SYSTEM, "no cell ran: run %" PRId64 " has no %sfailure", run->id,
                        request->patterns.count || request->variant ? "such " : "");
}

rk_status rk_choose_cells(rk_cell_choice *choice, const rk_cell_request *request, rk_error *error) {
    rk_shard shard = RK_WHOLE;
    rk_case_list cases; // only to refuse a pattern that matches none
    rk_status matches = rk_select_cases(&choice->catalogue, request->patterns.items,
                                        request->patterns.count, &cases, error);
    free(cases.items);
    if (matches != RK_OK ||
        (request->shard && rk_parse_shard(request->shard, &shard, error) != RK_OK))
        return error->status;
    rk_status status = request->failures_of ? choose_failures(choice, request, error)
                       : request->matrix    ? choose_from_file(choice, request, error)
                                            : choose_by_name(choice, request, error);
    int repeats = request->repeats ? request->repeats : choice->file.repeats;
    if (status != RK_OK)
        return status;
    rk_matrix_seal(&choice->matrix, shard, repeats ? repeats : 1);
    if (choice->matrix.cells > RK_MAX_SAMPLES / choice->matrix.repeats)
        return rk_error_set(error, RK_INVALID,
                            "%" PRId64 " cells of %s each are more than the limit of %d samples",
                            choice->matrix.cells,
                            rk_count_label(choice->matrix.repeats, "sample").text, RK_MAX_SAMPLES);
    return RK_OK;
}

void rk_cell_choice_close(rk_cell_choice *choice) {
    rk_matrix_close(&choice->matrix);
    rk_matrix_file_close(&choice->file);
    rk_run_close(&choice->last_run);
    rk_catalogue_close(&choice->catalogue);
}

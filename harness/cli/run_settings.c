#include "harness/cli/run_settings.h"

#include "harness/cli/case_lookup.h"

rk_run_settings rk_run_settings_of(const rk_options *options) {
    return (rk_run_settings){
        .runner = {.platform = rk_platform_choice_of(options),
                   .workers = (int)options->jobs,
                   .timeout = options->timeout,
                   .logs = options->logs,
                   .warm = options->given & RK_OPTION_WARM,
                   .may_install = options->given & RK_OPTION_INSTALL,
                   .allows_unconfined = options->given & RK_OPTION_ALLOW_UNCONFINED},
        .fails_on_skip = options->given & RK_OPTION_FAIL_ON_SKIP,
        .trace = options->trace,
        .command_line = (const char *const *)options->arguments,
        .label = options->label,
        .is_rerun = options->given & RK_OPTION_FAILED,
    };
}

static rk_status check_options(const rk_options *options, rk_error *error) {
    const rk_option choosing = RK_OPTION_MATRIX | RK_OPTION_TOPOLOGIES | RK_OPTION_BACKEND |
                               RK_OPTION_DEVICE | RK_OPTION_SEED | RK_OPTION_SEEDS;
    if ((options->given & RK_OPTION_FAILED) && (options->given & choosing))
        return rk_error_set(error, RK_INVALID,
                            "--failed takes its cells from the last run, so it cannot go with %s",
                            rk_option_name(options->given & choosing));
    if (options->matrix && options->topologies.count > 0)
        return rk_error_set(error, RK_INVALID,
                            "--matrix has the topologies, so it cannot go with --topology");
    return RK_OK;
}

rk_status rk_choose_cells_by(rk_cell_choice *choice, const rk_options *options, rk_error *error) {
    *choice = (rk_cell_choice){0};
    if (rk_open_catalogue(&choice->catalogue, options, error) != RK_OK ||
        check_options(options, error) != RK_OK)
        return error->status;
    bool is_on_installed = options->given & RK_OPTION_INSTALLED;
    bool names_no_case = options->operands.count + options->case_folders.count == 0;
    rk_cell_request request = {
        .patterns = is_on_installed && names_no_case
                        ? (rk_words){(const char *[]){"upstream"}, 1, 0}
                        : options->operands,
        .is_on_installed = is_on_installed,
        .topologies = options->topologies,
        .variant = options->variant,
        .backend = options->backend,
        .device = options->device,
        .seeds = {options->seed, options->seeds ? options->seeds : 1},
        .has_seeds = options->given & (RK_OPTION_SEED | RK_OPTION_SEEDS),
        .matrix = options->matrix,
        .failures_of = options->given & RK_OPTION_FAILED ? rk_database_of(options) : NULL,
        .shard = options->shard,
        .repeats = (int)options->repeat,
    };
    return rk_choose_cells(choice, &request, error);
}

void rk_announce_as_json(void *user, const rk_plan *plan, rk_cell cell, const rk_result *result) {
    (void)user;
    (void)plan;
    (void)cell;
    rk_print_json_line(stdout, rk_result_json(result));
}

rk_exit_code rk_exit_code_of(const rk_tally *tally) {
    if (tally->failed || tally->errors)
        return RK_EXIT_FAILED;
    return tally->passed ? RK_EXIT_AS_EXPECTED : RK_EXIT_UNAVAILABLE;
}

rk_exit_code rk_exit_code_under(const rk_options *options, const rk_tally *tally) {
    bool could_not_tell = (options->given & RK_OPTION_INSTALLED) && tally->errors && !tally->failed;
    return could_not_tell ? RK_EXIT_UNAVAILABLE : rk_exit_code_of(tally);
}

#include <inttypes.h>

#include "harness/cli/case_lookup.h"
#include "harness/cli/run_settings.h"
#include "harness/plan/topology_text.h"
#include "harness/run/shrink.h"
#include "reports/escape.h"

typedef struct {
    const rk_options *options;
    rk_terminal terminal;
    int steps;
    const char *without_finding; // what such a topology is called

    // The cell that shows the bug on the smallest topology so far.
    json_t *smallest;
    rk_invocation invocation;
    bool is_last_printed;
} shrink_state;

static const char *text_of(const json_t *cell, const char *key) {
    return json_string_value(json_object_get(cell, key));
}

static void note_cell(void *user, const rk_plan *plan, const rk_result *result, bool is_best) {
    shrink_state *state = user;
    if (state->options->given & RK_OPTION_JSON)
        rk_print_json_line(stdout, rk_result_json(result));
    state->is_last_printed = is_best;
    if (!is_best)
        return;
    json_decref(state->smallest);
    state->smallest = rk_result_json(result);
    rk_run_settings settings = rk_run_settings_of(state->options);
    state->invocation = rk_invocation_of(&settings, plan);
}

static void print_step(void *user, const rk_search_step *step) {
    shrink_state *state = user;
    const rk_terminal *terminal = &state->terminal;
    printf("%-6s %-32s ", state->steps++ ? "Try" : "Start", step->topology.text);
    if (!step->has_run) {
        printf("%snot run: ", terminal->yellow);
        rk_write_text(stdout, RK_FOR_TERMINAL, step->reason);
    } else if (step->kind == RK_NO_FINDING) {
        printf("%s%s", terminal->green, state->without_finding);
    } else {
        printf("%s%s%s on seed %" PRId64, step->shows ? terminal->red : terminal->yellow,
               step->shows ? "" : "another finding: ", rk_finding_kind_name(step->kind),
               step->seed);
    }
    puts(terminal->plain);
    fflush(stdout);
}

static void print_ending(const shrink_state *state, const rk_case *subject) {
    const rk_terminal *terminal = &state->terminal;
    const char *topology = text_of(state->smallest, "topology");
    const json_t *finding = json_object_get(state->smallest, "finding");
    bool is_virtual = strcmp(text_of(state->smallest, "device"), RK_VIRTUAL_DEVICE) == 0;
    printf("\n%sThe smallest topology with this %s is %s%s%s\n", terminal->bold,
           text_of(finding, "kind"), topology, is_virtual ? ", with virtual GPUs" : "",
           terminal->plain);
    rk_print_paragraph(terminal, "", 2, text_of(finding, "message"));
    fputs("\nReplay it with:\n  ", stdout);
    rk_write_replay(stdout, state->invocation, subject->name, rk_case_replay(subject), topology,
                    json_integer_value(json_object_get(state->smallest, "seed")));
    putchar('\n');
}

static rk_status refuse_start(const rk_options *options, const rk_case *subject,
                              const rk_search_step *start, rk_error *error) {
    if (!start->has_run)
        return rk_error_set(error, RK_SYSTEM, "no cell ran on %s: %s", start->topology.text,
                            start->reason);
    rk_label seeds = options->seeds > 1 && !subject->command
                         ? rk_label_of("%" PRId64 " seeds", options->seeds)
                         : rk_label_of("seed %" PRId64, subject->command ? 0 : options->seed);
    return rk_error_set(error, RK_INVALID,
                        "nothing to shrink: %s gives no finding on %s with %s; try more --seeds, "
                        "or a --topology on which `rankle run %s` shows it",
                        subject->name, start->topology.text, seeds.text, subject->name);
}

static rk_status shrink_case(const rk_case *subject, shrink_state *state, rk_error *error) {
    const rk_options *options = state->options;
    bool json = options->given & RK_OPTION_JSON;
    state->without_finding = rk_has_faulty_variant(subject) ? "hidden" : "clean";
    rk_search search = {.settings = rk_run_settings_of(options),
                        .first_seed = options->seed,
                        .seeds = options->seeds,
                        .subject = subject,
                        .on_cell = note_cell,
                        .on_step = json ? NULL : print_step,
                        .user = state};
    rk_topology topology;
    rk_search_step start;
    if (rk_parse_topology(rk_chosen_topology(options, subject), &topology, error) != RK_OK ||
        rk_try_topology(&search, &topology, &start, error) != RK_OK)
        return error->status;
    if (!start.shows)
        return refuse_start(options, subject, &start, error);

    search.kind = start.kind;
    search.mentions = start.has_mention ? subject->mentions : NULL;
    if (rk_shrink(&search, &topology, error) != RK_OK)
        return error->status;
    if (!state->smallest)
        return rk_error_no_memory(error);
    if (!json)
        print_ending(state, subject);
    else if (!state->is_last_printed)
        rk_print_json_line(stdout, json_incref(state->smallest));
    return RK_OK;
}

static rk_status shrink(const rk_options *options, rk_exit_code *code, rk_error *error) {
    *code = RK_EXIT_AS_EXPECTED;
    shrink_state state = {.options = options, .terminal = rk_terminal_for(stdout)};
    rk_catalogue catalogue;
    rk_status status = rk_open_catalogue(&catalogue, options, error);
    if (status == RK_OK) {
        const rk_case *subject = rk_chosen_case(options, &catalogue, error);
        status = subject ? shrink_case(subject, &state, error) : error->status;
    }
    json_decref(state.smallest);
    rk_catalogue_close(&catalogue);
    return status;
}

const rk_command rk_shrink_command = {
    .name = "shrink",
    .operands = "CASE",
    .summary = "Find the smallest topology that still shows a bug",
    .description =
        "Runs a case's faulty variant on a topology, and then on those below it, smallest first,\n"
        "until one gives the same kind of finding. It ends with the command that replays that "
        "one.\n"
        "A case without a faulty variant, such as a conformance case, runs as it is.",
    .examples =
        "  rankle shrink syncbn-gathers-on-default-group --topology dp=8,bn=4,accum=2\n"
        "  rankle shrink pipeline-backward-takes-newest --topology pp=4,accum=8 --seeds 5\n",
    .options = (RK_JOB_OPTIONS & ~RK_OPTION_TRACE) | RK_OPTION_TOPOLOGY | RK_OPTION_SEEDS |
               RK_OPTION_JOBS | RK_OPTION_CASES | RK_OPTION_INSTALL | RK_PROGRAM_OPTIONS,
    .run = shrink,
};

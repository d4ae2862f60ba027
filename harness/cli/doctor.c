#include <stdlib.h>
#include <string.h>

#include "harness/base/reaper.h"
#include "harness/base/version.h"
#include "harness/cli/run_settings.h"
#include "harness/cli/subcommand.h"
#include "harness/launch/self_test.h"
#include "harness/pytorch/confinement/confinement.h"
#include "reports/result.h"
#include "reports/terminal.h"
#include "runtime/device/cpu/cpu.h"

enum { INDENT = 16 };

typedef struct {
    const char *kind, *name;
    const char *backend, *device; // what to try it with
    bool on_processes;
} component;

static const component components[] = {
    {"backend", "sim", .backend = "sim"},
    {"backend", "mpi", .backend = "mpi", .on_processes = true},
    {"backend", "nccl", .backend = "nccl", .on_processes = true},
    {"device", "cpu", .device = "cpu"},
    {"device", "cuda", .device = "cuda"},
};

// `version` and `problem` may each be NULL. What works may have a lesser problem, for people to
// read.
static void print_state(const rk_options *options, const component *part, const char *version,
                        bool works, const char *problem) {
    if (options->given & RK_OPTION_JSON) {
        rk_print_json_line(stdout,
                           json_pack("{s:s, s:s, s:b, s:o, s:o}", "kind", part->kind, "name",
                                     part->name, "works", works, "version", rk_json_text(version),
                                     "problem", rk_json_text(works ? NULL : problem)));
        return;
    }
    rk_terminal terminal = rk_terminal_for(stdout);
    printf("%-8s%s%-7s%s %s%s%s%s%s\n", part->kind, terminal.bold, part->name, terminal.plain,
           works ? terminal.green : terminal.yellow, works ? "works" : "unavailable",
           terminal.plain, version ? ": " : "", version ? version : "");
    if (problem)
        rk_print_paragraph(&terminal, "", INDENT, problem);
}

static rk_label version_of(const component *part, const rk_platform *platform) {
    const rk_gpu_inventory *inventory = &platform->inventory;
    const rk_gpu_report *found = &inventory->first;
    if (found->nccl.text[0])
        return rk_label_of("NCCL %s%s", found->nccl.text, found->stands_in ? " (stand-in)" : "");
    if (inventory->gpus)
        return rk_label_of("CUDA %s, %d x %s, driver %s", found->cuda.text, inventory->gpus,
                           found->models.text, found->driver.text);
    if (platform->has_cluster)
        return platform->cluster.mpirun.version;
    return part->device ? rk_label_of("%s", rk_cpu_blas_version())
                        : rk_label_of("Rankle %s", rk_build_version());
}

// Fails only on bad input, or when interrupted.
static rk_status try_on(const rk_options *options, const component *part, rk_platform_choice choice,
                        bool *works, rk_error *error) {
    rk_label version = {""};
    rk_platform platform;
    rk_status status = rk_find_platform(choice, RK_SELF_TEST_RANKS, &platform, error);
    if (status == RK_OK) {
        version = version_of(part, &platform);
        status = rk_self_test_platform(platform, error);
    }
    if (status != RK_OK && status != RK_SYSTEM)
        return status;
    *works = status == RK_OK;
    print_state(options, part, version.text[0] ? version.text : NULL, *works,
                status == RK_OK ? NULL : error->message);
    return RK_OK;
}

static rk_platform_choice choice_for(const component *part, const rk_options *options) {
    rk_platform_choice choice = {.backend = part->backend, .device = part->device};
    if (part->on_processes)
        choice.placement = rk_platform_choice_of(options).placement;
    if (strcmp(part->name, "cuda") == 0 || strcmp(part->name, "nccl") == 0) {
        choice.gpus = options->gpus;
        choice.may_share_gpus = options->given & RK_OPTION_SHARE_GPUS;
    }
    return choice;
}

static rk_status examine(const rk_options *options, const component *part, rk_error *error) {
    bool works;
    return try_on(options, part, choice_for(part, options), &works, error);
}

// The first that uses the component, or NULL.
static const rk_plan *plan_with(const rk_matrix *matrix, const component *part) {
    RK_EACH(plan, matrix->plans)
        if (strcmp(part->name, part->backend ? plan->backend : plan->device) == 0)
            return plan;
    return NULL;
}

static rk_status examine_needs(const rk_options *options, const rk_options *run,
                               const rk_matrix *matrix, rk_exit_code *code, rk_error *error) {
    RK_EACH(plan, matrix->plans) {
        rk_platform_choice names = {.backend = plan->backend, .device = plan->device};
        if (!rk_plan_has_commands(plan) && rk_check_platform_choice(names, error) != RK_OK)
            return error->status;
    }
    for (const component *part = components; part < components + RK_LENGTH(components); part++) {
        const rk_plan *plan = plan_with(matrix, part);
        if (!plan)
            continue;
        rk_platform_choice choice = choice_for(part, run);
        // The GPUs of ranks that mpirun places need not be on this host.
        if (strcmp(part->name, "cuda") == 0 && strcmp(plan->backend, "sim") != 0 &&
            (run->given & RK_PLACEMENT_OPTIONS)) {
            choice.backend = "mpi";
            choice.placement = rk_platform_choice_of(run).placement;
        }
        bool works = false;
        if (try_on(options, part, choice, &works, error) != RK_OK)
            return error->status;
        if (!works)
            *code = RK_EXIT_UNAVAILABLE;
    }
    return RK_OK;
}

// The operands are a command line of `run`. Reading it as `run` does gives the same cells.
static rk_status examine_run(const rk_options *options, rk_exit_code *code, rk_error *error) {
    rk_option misplaced = options->given & (RK_PLACEMENT_OPTIONS | RK_OPTION_SHARE_GPUS);
    if (misplaced)
        return rk_error_set(error, RK_INVALID, "give %s among the arguments of run",
                            rk_option_name(misplaced));
    char **arguments = calloc(options->operands.count + 2, sizeof *arguments);
    if (!arguments)
        return rk_error_no_memory(error);
    arguments[0] = options->arguments[0];
    memcpy(arguments + 1, options->operands.items, options->operands.count * sizeof *arguments);
    rk_options run;
    rk_cell_choice cells = {0};
    rk_status status = rk_parse_options(&run, arguments, rk_run_command.options, error);
    if (status != RK_OK)
        rk_error_prefix(error, "run");
    else
        status = rk_choose_cells_by(&cells, &run, error);
    if (status == RK_OK)
        status = examine_needs(options, &run, &cells.matrix, code, error);
    rk_cell_choice_close(&cells);
    rk_options_close(&run);
    free(arguments);
    return status;
}

// Tries what an extra run of `exec` would, from this folder.
static void examine_confinement(const rk_options *options) {
    rk_error error;
    rk_reaper reaper = {0};
    rk_confinement confinement = {0};
    rk_status status = rk_reaper_open(&reaper, &error);
    rk_path scratch = rk_path_of("%s/scratch", reaper.folder.text);
    if (status == RK_OK)
        status = rk_confinement_open(&confinement,
                                     &(rk_confinement_request){.scratch = scratch.text}, &error);
    char note[2 * RK_MESSAGE_SIZE] = "";
    if (status != RK_OK)
        rk_text_append(note, sizeof note,
                       "%s, so `exec` makes no extra run without --allow-unconfined",
                       error.message);
    else if (confinement.entry.kind == RK_LANDLOCK)
        rk_text_append(note, sizeof note, "%s, so an extra run of `exec` ends where it first saves",
                       confinement.why_no_overlay);
    const char *kind = status == RK_OK ? rk_confinement_name(confinement.entry.kind) : NULL;
    print_state(options, &(component){.kind = "exec", .name = "confinement"}, kind, status == RK_OK,
                note[0] ? note : NULL);
    rk_confinement_close(&confinement);
    rk_reaper_close(&reaper);
}

static rk_status doctor(const rk_options *options, rk_exit_code *code, rk_error *error) {
    *code = RK_EXIT_AS_EXPECTED;
    if (options->operands.count > 0 && strcmp(options->operands.items[0], "run") == 0)
        return examine_run(options, code, error);
    if (options->operands.count > 0)
        return rk_error_set(error, RK_INVALID,
                            "doctor takes only options, and `-- run ARGUMENT...`, not '%s'",
                            options->operands.items[0]);
    for (int i = 0; i < RK_LENGTH(components); i++)
        if (examine(options, &components[i], error) != RK_OK)
            return error->status;
    examine_confinement(options);
    return RK_OK;
}

const rk_command rk_doctor_command = {
    .name = "doctor",
    .operands = "[OPTION...] [-- run ARGUMENT...]",
    .summary = "Say what this machine can run, and how to get the rest",
    .description = "Tries each backend and device with a job of two ranks, and prints its version "
                   "or its problem.\n"
                   "It also says what confines the extra runs of exec.\n"
                   "Given the arguments of a run, it tries only what that run needs, and exits 3 "
                   "if any of it does not work.",
    .examples = "  rankle doctor\n"
                "  rankle doctor --hostfile hosts --json\n"
                "  rankle doctor -- run --matrix ci/gpu.yaml --backend nccl\n",
    .options = RK_PLACEMENT_OPTIONS | RK_OPTION_SHARE_GPUS | RK_OPTION_JSON,
    .run = doctor,
};

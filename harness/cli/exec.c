// A command line as a case of its own, with nothing but a fixed variant.
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/case/command_case.h"
#include "harness/cli/explain.h"
#include "harness/cli/known_bug.h"
#include "harness/cli/own_command.h"
#include "harness/cli/run_settings.h"
#include "harness/launch/worker_pool.h"
#include "reports/escape.h"

typedef struct {
    const rk_options *options;
    rk_terminal terminal;
    rk_label name;
    rk_case subject;
    rk_case_command command;
    rk_words words;      // up to a NULL
    char *line, *replay; // as a shell takes them
    rk_matrix matrix;
    rk_runners runners; // kept, so that a second run starts warm
    int smallest;       // the world that first had a finding, or 0
    int lacking;        // cells in which a check that must apply did not
} exec_state;

// The command that runs it again. NULL if memory ran out.
static char *replay_of(const char *const *words, const rk_options *options) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    bool is_launcher = options->given & RK_OPTION_LAUNCHER;
    fputs(is_launcher ? "rankle exec --launcher" : "rankle exec --world {world}", stream);
    if (is_launcher && options->timeout > 0)
        fprintf(stream, " --timeout %g", options->timeout);
    if (is_launcher && options->gpus) {
        fputs(" --gpus ", stream);
        rk_write_shell_word(stream, options->gpus);
    }
    rk_write_virtual_options(stream, options);
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        if (options->checks_off & 1U << i)
            fprintf(stream, " --no-check %s", RK_COMMAND_CHECK_NAMES[i]);
    for (int i = 0; i < RK_WARNING_KINDS; i++)
        if (options->warnings_off & 1U << i)
            fprintf(stream, " --no-check %s", rk_finding_kind_name(RK_FIRST_WARNING + i));
    if (options->given & RK_OPTION_STRICT)
        fputs(" --strict", stream);
    if (options->must_check)
        fprintf(stream, " --must-check %s", rk_checks_list(options->must_check).text);
    if (options->given & RK_OPTION_ALLOW_UNCONFINED)
        fputs(" --allow-unconfined", stream);
    fputs(options->given & RK_OPTION_WARM ? " --warm -- " : " -- ", stream);
    rk_write_shell_words(stream, words);
    fclose(stream);
    return text;
}

static rk_status check_command(const rk_options *options, const char *const *words,
                               rk_error *error) {
    bool is_launcher = options->given & RK_OPTION_LAUNCHER;
    rk_option per_rank = options->given & (RK_OPTION_WORLD | RK_OPTION_WARM | RK_OPTION_SHARE_GPUS);
    unsigned both = options->must_check & options->checks_off;
    if (is_launcher && per_rank)
        return rk_error_set(
            error, RK_INVALID,
            "with --launcher the command starts its own ranks, so %s does not apply",
            rk_option_name(per_rank));
    if (both)
        return rk_error_set(error, RK_INVALID, "--must-check and --no-check both name %s",
                            rk_checks_label(both, 0).text);
    if (!is_launcher && strcmp(basename(words[0]), "torchrun") == 0)
        return rk_error_set(error, RK_INVALID,
                            "exec starts the ranks itself; give it `python SCRIPT`, or add "
                            "--launcher to let torchrun start them");
    return rk_check_own_command(options, words, error);
}

static rk_status make_case(exec_state *self, rk_error *error) {
    const rk_options *options = self->options;
    if (options->operands.count < 1)
        return rk_error_set(error, RK_INVALID,
                            "exec needs a command: rankle exec --world 2,4 -- python train.py");
    bool has_room = true;
    for (int i = 0; i <= options->operands.count; i++)
        has_room =
            has_room &&
            RK_PUSH(&self->words, i < options->operands.count ? options->operands.items[i] : NULL);
    if (!has_room)
        return rk_error_no_memory(error);
    if (check_command(options, self->words.items, error) != RK_OK)
        return error->status;
    self->name = rk_name_for_command(self->words.items);
    self->line = rk_shell_line(self->words.items);
    self->replay = replay_of(self->words.items, options);
    self->command = (rk_case_command){.fixed = self->words.items,
                                      .checks_off = options->checks_off,
                                      .must_check = options->must_check,
                                      .warnings_off = options->warnings_off,
                                      .is_strict = options->given & RK_OPTION_STRICT,
                                      .is_launcher = options->given & RK_OPTION_LAUNCHER,
                                      .virtual_gpus = rk_virtual_gpus_of(options),
                                      .replay = self->replay};
    self->subject = (rk_case){.name = self->name.text,
                              .family = "exec",
                              .summary = self->line,
                              .source = "",
                              .command = &self->command};
    return self->line && self->replay ? RK_OK : rk_error_no_memory(error);
}

// The smallest world first.
static rk_status make_matrix(exec_state *self, rk_error *error) {
    bool wanted[RK_MAX_COMMAND_WORLD + 1] = {false};
    for (const char *rest = rk_world_list_of(self->options); rest;) {
        int size = 0;
        if (rk_take_world_size(self->options, &rest, &size, error) != RK_OK)
            return error->status;
        wanted[size] = true;
    }
    for (int size = 1; size <= RK_MAX_COMMAND_WORLD; size++)
        if (wanted[size] && rk_add_world(&self->matrix, &self->subject, size, error) != RK_OK)
            return error->status;
    rk_matrix_seal(&self->matrix, RK_WHOLE, 1);
    return RK_OK;
}

// In CUDA's words, and in NCCL's before and since 2.30.
static bool tells_of_too_few_gpus(const char *message) {
    return strstr(message, "invalid device ordinal") || strstr(message, "Duplicate GPU detected") ||
           strstr(message, "using the same GPU");
}

static void suggest_gpus(const exec_state *self, int world_size, const rk_outcome *outcome) {
    const rk_finding *finding = &outcome->examination.finding;
    int virtual_gpus = self->command.virtual_gpus.count;
    bool lacks_gpus = finding->kind == RK_ERROR && tells_of_too_few_gpus(finding->message);
    if (outcome->command.wants_cuda)
        printf("\n  If it needs CUDA, add --virtual-gpus %d.\n", world_size < 2 ? 2 : world_size);
    else if (lacks_gpus && virtual_gpus && virtual_gpus < world_size)
        printf("\n  For a GPU on every rank, give --virtual-gpus %d.\n", world_size);
    else if (lacks_gpus && !virtual_gpus && !self->command.is_launcher &&
             !(self->options->given & RK_OPTION_SHARE_GPUS))
        puts("\n  If there are fewer GPUs than ranks, add --share-gpus.");
}

static void print_cell(const exec_state *self, rk_cell cell, const rk_evidence *evidence,
                       const rk_outcome *outcome) {
    const rk_terminal *terminal = &self->terminal;
    const rk_finding *finding = &outcome->examination.finding;
    bool has_world = !self->command.is_launcher || outcome->command.pytorch.text[0];
    printf("%s%s%s: ", terminal->bold,
           has_world ? rk_count_label(cell.pairing->topology.dp, "rank").text : "The command",
           self->command.virtual_gpus.count ? " on virtual GPUs" : "");
    rk_print_headline(terminal, outcome, "clean");
    printf("%s (%.1f s)\n", terminal->plain, outcome->seconds);
    if (outcome->verdict != RK_VERDICT_ERROR)
        rk_explain(terminal, &evidence->job, &outcome->examination);
    else if (!outcome->lacking)
        rk_print_paragraph(terminal, "", 2, outcome->reason);
    if (finding->kind == RK_REPLICA_DIVERGENCE)
        puts("\n  If the copies are meant to drift, add --no-check replicas.");
    if (finding->kind == RK_REFERENCE_DIVERGENCE)
        puts("\n  If the loss is meant to couple a rank's own rows, add --no-check reference.");
    suggest_gpus(self, cell.pairing->topology.dp, outcome);
    if (rk_warning_bit(finding->kind))
        printf("\n  If that is meant, add --no-check %s.\n", rk_finding_kind_name(finding->kind));
    rk_explain_command(terminal, outcome);
    bool has_one_warning = finding->kind == RK_NO_FINDING && outcome->warnings.count == 1;
    rk_print_known_bug(has_one_warning ? outcome->warnings.items[0] : finding, 2);
    putchar('\n');
    fflush(stdout);
}

static void inspect(void *user, rk_cell cell, const rk_evidence *evidence,
                    const rk_outcome *outcome) {
    exec_state *self = user;
    if (!(self->options->given & RK_OPTION_JSON))
        print_cell(self, cell, evidence, outcome);
    if (outcome->examination.finding.kind != RK_NO_FINDING && !self->smallest)
        self->smallest = cell.pairing->topology.dp;
    self->lacking += outcome->lacking != 0;
}

static void print_ending(const exec_state *self, const rk_recording *recording) {
    if (self->smallest) {
        if (!self->command.is_launcher)
            printf("The smallest world size that shows it is %d. ", self->smallest);
        fputs("Rerun it with:\n  ", stdout);
        rk_write_replay(stdout, rk_invocation_of(&recording->settings, self->matrix.plans.items),
                        self->name.text, self->replay, rk_label_of("dp=%d", self->smallest).text,
                        0);
        putchar('\n');
    }
    printf("Stored as run %" PRId64 " of %s\n", recording->run_id, recording->database);
}

static rk_status run_once(exec_state *self, rk_exit_code *code, rk_error *error) {
    bool json = self->options->given & RK_OPTION_JSON;
    rk_recording recording = {
        .settings = rk_run_settings_of(self->options),
        .matrix = &self->matrix,
        .database = rk_database_of(self->options),
        .runners = &self->runners,
        .inspect = inspect,
        .announce = json ? rk_announce_as_json : NULL,
        .user = self,
    };
    recording.settings.runner.is_untimed = true;
    self->smallest = self->lacking = 0;
    rk_status status = rk_record_run(&recording, error);
    if (status == RK_OK && !json)
        print_ending(self, &recording);
    const rk_tally *tally = &recording.tally;
    bool only_lacks = self->lacking > 0 && tally->failed + tally->errors == self->lacking;
    *code = only_lacks ? RK_EXIT_UNAVAILABLE : rk_exit_code_of(tally);
    return status;
}

// Only a person at a terminal is asked.
static bool is_wanted_again(const exec_state *self) {
    if ((self->options->given & (RK_OPTION_WARM | RK_OPTION_JSON)) != RK_OPTION_WARM ||
        !self->terminal.interactive || tcgetpgrp(STDIN_FILENO) != getpgrp())
        return false;
    printf("\n%sPress Enter to run it again, or Ctrl-D to leave.%s\n", self->terminal.dim,
           self->terminal.plain);
    fflush(stdout);
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {rk_hold_signals(), POLLIN, 0}};
    char line[256];
    bool has_line = poll(watched, RK_LENGTH(watched), -1) > 0 && !watched[1].revents &&
                    read(STDIN_FILENO, line, sizeof line) > 0;
    close(watched[1].fd);
    return has_line;
}

static rk_status exec(const rk_options *options, rk_exit_code *code, rk_error *error) {
    exec_state self = {.options = options, .terminal = rk_terminal_for(stdout)};
    rk_status status = make_case(&self, error);
    if (status == RK_OK)
        status = make_matrix(&self, error);
    if (status == RK_OK)
        status = run_once(&self, code, error);
    while (status == RK_OK && is_wanted_again(&self))
        status = run_once(&self, code, error);
    rk_runners_close(&self.runners);
    rk_matrix_close(&self.matrix);
    free(self.words.items);
    free(self.line);
    free(self.replay);
    return status;
}

const rk_command rk_exec_command = {
    .name = "exec",
    .operands = "[OPTION...] -- COMMAND...",
    .summary = "Point the checks at your own PyTorch job",
    .description =
        "Runs the command on each number of ranks, with torchrun's environment. It "
        "explains a hang,\nchecks the replicas, the data and the updates, and exits 1 on "
        "a finding. To compare the\ngradients with those of one rank, it runs the first "
        "steps again, confined so that no file changes.",
    .examples =
        "  rankle exec --world 2,4 -- python train.py\n"
        "  rankle exec --virtual-gpus 8 --world 8 -- python train.py\n"
        "  rankle exec --warm --no-check reference -- python train.py --steps 20\n"
        "  rankle exec --launcher --must-check replicas -- torchrun --nproc-per-node 2 train.py\n",
    .options = RK_OPTION_WORLD | RK_OPTION_LAUNCHER | RK_OPTION_MUST_CHECK | RK_OPTION_NO_CHECK |
               RK_OPTION_STRICT | RK_GPU_OPTIONS | RK_VIRTUAL_OPTIONS | RK_PROGRAM_OPTIONS |
               RK_OPTION_TIMEOUT | RK_OPTION_DB | RK_OPTION_JSON,
    .run = exec,
};

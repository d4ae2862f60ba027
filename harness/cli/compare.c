// Two command lines as one case, whose cell says where their runs part.
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <wordexp.h>

#include "harness/case/command_case.h"
#include "harness/cli/explain.h"
#include "harness/cli/own_command.h"
#include "harness/cli/run_settings.h"
#include "reports/escape.h"

typedef struct {
    const rk_options *options;
    rk_terminal terminal;
    wordexp_t split[2];
    rk_words variables[2]; // each up to a NULL
    rk_compared_command compared[2];
    rk_label name;
    char *summary, *replay;
    rk_case_command command;
    rk_case subject;
    rk_matrix matrix;
} compare_state;

static bool is_assignment(const char *word) {
    const char *end = word;
    while (isalpha((unsigned char)*end) || *end == '_' ||
           (end > word && isdigit((unsigned char)*end)))
        end++;
    return end > word && *end == '=';
}

static rk_status split_line(const char *line, wordexp_t *split, rk_error *error) {
    int outcome = wordexp(line, split, WRDE_NOCMD);
    if (outcome == WRDE_NOSPACE)
        return rk_error_no_memory(error);
    if (outcome == WRDE_BADCHAR || outcome == WRDE_CMDSUB)
        return rk_error_set(error, RK_INVALID,
                            "no shell runs, so '%s' can have no pipe, redirection, second command "
                            "or command substitution",
                            line);
    if (outcome != 0)
        return rk_error_set(error, RK_INVALID, "a quote or a bracket is not closed in: %s", line);
    return RK_OK;
}

static rk_status read_command(compare_state *self, int side, rk_error *error) {
    rk_compared_command *command = &self->compared[side];
    command->line = self->options->operands.items[side];
    if (split_line(command->line, &self->split[side], error) != RK_OK)
        return error->status;
    const char *const *words = (const char *const *)self->split[side].we_wordv;
    for (; *words && is_assignment(*words); words++)
        if (!RK_PUSH(&self->variables[side], *words))
            return rk_error_no_memory(error);
    if (!RK_PUSH(&self->variables[side], NULL))
        return rk_error_no_memory(error);
    command->variables = self->variables[side].items;
    command->words = words;
    if (!words[0])
        return rk_error_set(error, RK_INVALID, "there is no program in '%s'", command->line);
    if (strcmp(basename(words[0]), "torchrun") == 0)
        return rk_error_set(error, RK_INVALID,
                            "compare starts the ranks itself; give it `python SCRIPT` and --world");
    return rk_check_own_command(self->options, words, error);
}

static rk_status read_worlds(compare_state *self, rk_error *error) {
    const char *rest = rk_world_list_of(self->options);
    for (int side = 0; side < 2; side++) {
        int *size = &self->compared[side].world_size;
        *size = self->compared[0].world_size;
        if (rest && rk_take_world_size(self->options, &rest, size, error) != RK_OK)
            return error->status;
    }
    return rest ? rk_error_set(error, RK_INVALID,
                               "compare's --world takes one size, or one for each command")
                : RK_OK;
}

// The cell has the second command's world. NULL if memory ran out.
static char *replay_of(const compare_state *self) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    fputs("rankle compare --world ", stream);
    if (self->compared[0].world_size != self->compared[1].world_size)
        fprintf(stream, "%d,", self->compared[0].world_size);
    fputs("{world}", stream);
    rk_write_virtual_options(stream, self->options);
    fputc(' ', stream);
    if (self->options->given & RK_OPTION_ALLOW_UNCONFINED)
        fputs("--allow-unconfined ", stream);
    if (self->options->given & RK_OPTION_WARM)
        fputs("--warm ", stream);
    fputs(self->summary, stream);
    fclose(stream);
    return text;
}

static rk_status make_case(compare_state *self, rk_error *error) {
    if (self->options->operands.count != 2)
        return rk_error_set(error, RK_INVALID,
                            "compare needs two commands, each in quotes: rankle compare "
                            "'python train.py' 'python train.py --resume ckpt'");
    if (read_command(self, 0, error) != RK_OK || read_command(self, 1, error) != RK_OK ||
        read_worlds(self, error) != RK_OK)
        return error->status;
    // Not the name that `exec` gives either script, whose cell a baseline would pair with this one.
    self->name = rk_label_of("%.60s-vs-%.60s", rk_name_for_command(self->compared[0].words).text,
                             rk_name_for_command(self->compared[1].words).text);
    self->summary =
        rk_shell_line((const char *const[]){self->compared[0].line, self->compared[1].line, NULL});
    self->replay = self->summary ? replay_of(self) : NULL;
    if (!self->replay)
        return rk_error_no_memory(error);
    self->command = (rk_case_command){.fixed = self->compared[1].words,
                                      .virtual_gpus = rk_virtual_gpus_of(self->options),
                                      .replay = self->replay,
                                      .compared = self->compared};
    self->subject = (rk_case){.name = self->name.text,
                              .family = "compare",
                              .summary = self->summary,
                              .source = "",
                              .command = &self->command};
    if (rk_add_world(&self->matrix, &self->subject, self->compared[1].world_size, error) != RK_OK)
        return error->status;
    rk_matrix_seal(&self->matrix, RK_WHOLE, 1);
    return RK_OK;
}

static void print_headline(const compare_state *self, const rk_outcome *outcome) {
    const rk_terminal *terminal = &self->terminal;
    const rk_finding *finding = &outcome->examination.finding;
    fputs(terminal->bold, stdout);
    if (outcome->verdict == RK_VERDICT_ERROR)
        printf("%sThe runs could not be compared", terminal->yellow);
    else if (finding->kind == RK_REFERENCE_DIVERGENCE)
        printf("%sThe runs part in step %d", terminal->red, finding->step);
    else if (finding->kind != RK_NO_FINDING)
        rk_print_headline(terminal, outcome, "");
    else
        printf("%sNo difference%s", terminal->green,
               outcome->command.coverage.partial ? " in what was compared" : "");
    printf("%s (%.1f s%s)\n", terminal->plain, outcome->seconds,
           self->command.virtual_gpus.count ? ", on virtual GPUs" : "");
}

// The distance is between two runs, and so belongs to no rank and to no reference.
static void print_finding(const rk_terminal *terminal, const rk_job_record *job,
                          rk_examination examination) {
    double error = examination.finding.error;
    double tolerance = examination.finding.tolerance;
    examination.finding.error = 0;
    rk_explain(terminal, job, &examination);
    if (isfinite(error) && tolerance > 0)
        printf("\n  error      %.2e, which is %.3g times the tolerance\n", error,
               error / tolerance);
}

static void print_cell(void *user, rk_cell cell, const rk_evidence *evidence,
                       const rk_outcome *outcome) {
    (void)cell;
    const compare_state *self = user;
    const rk_terminal *terminal = &self->terminal;
    const rk_finding *finding = &outcome->examination.finding;
    print_headline(self, outcome);
    if (outcome->verdict == RK_VERDICT_ERROR)
        rk_print_paragraph(terminal, "", 2, outcome->reason);
    else
        print_finding(terminal, &evidence->job, outcome->examination);
    const char *comparison = outcome->command.comparison;
    json_t *plot = comparison ? json_loads(comparison, 0, NULL) : NULL;
    if (plot) {
        fputs(finding->kind == RK_NO_FINDING ? "" : "\n", stdout);
        rk_print_paragraph(terminal, "", 2, json_string_value(json_object_get(plot, "summary")));
    }
    json_decref(plot);
    rk_explain_command(terminal, outcome);
    putchar('\n');
}

static rk_status run(compare_state *self, rk_exit_code *code, rk_error *error) {
    bool json = self->options->given & RK_OPTION_JSON;
    rk_recording recording = {
        .settings = rk_run_settings_of(self->options),
        .matrix = &self->matrix,
        .database = rk_database_of(self->options),
        .inspect = json ? NULL : print_cell,
        .announce = json ? rk_announce_as_json : NULL,
        .user = self,
    };
    recording.settings.runner.is_untimed = true;
    if (rk_record_run(&recording, error) != RK_OK)
        return error->status;
    *code = rk_exit_code_of(&recording.tally);
    if (json)
        return RK_OK;
    if (*code != RK_EXIT_AS_EXPECTED) {
        fputs("Rerun it with:\n  ", stdout);
        rk_write_replay(stdout, rk_invocation_of(&recording.settings, self->matrix.plans.items),
                        self->name.text, self->replay,
                        rk_label_of("dp=%d", self->compared[1].world_size).text, 0);
        putchar('\n');
    }
    printf("Stored as run %" PRId64 " of %s\n", recording.run_id, recording.database);
    return RK_OK;
}

static rk_status compare(const rk_options *options, rk_exit_code *code, rk_error *error) {
    compare_state self = {.options = options, .terminal = rk_terminal_for(stdout)};
    rk_status status = make_case(&self, error);
    if (status == RK_OK)
        status = run(&self, code, error);
    rk_matrix_close(&self.matrix);
    for (int side = 0; side < 2; side++) {
        wordfree(&self.split[side]);
        free(self.variables[side].items);
    }
    free(self.summary);
    free(self.replay);
    return status;
}

const rk_command rk_compare_command = {
    .name = "compare",
    .operands = "[OPTION...] 'COMMAND' 'COMMAND'",
    .summary = "Find the first place where two runs of a PyTorch job part",
    .description = "Runs both commands, confined so that they change no file, and names the first "
                   "step and the first\ninput, output, gradient, optimizer setting or weight that "
                   "differs by more than rounding. A resumed\nrun is aligned with an unbroken one. "
                   "--world takes one size, or one for each command.",
    .examples = "  rankle compare 'python train.py' 'python train.py --resume ckpt'\n"
                "  rankle compare 'PYTHONPATH=old python train.py' 'python train.py'\n"
                "  rankle compare --world 1,4 'python train.py' 'python train.py'\n",
    .options = RK_OPTION_WORLD | RK_VIRTUAL_OPTIONS | RK_PROGRAM_OPTIONS | RK_OPTION_TIMEOUT |
               RK_OPTION_DB | RK_OPTION_JSON,
    .run = compare,
};

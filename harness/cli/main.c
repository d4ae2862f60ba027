#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "harness/base/spelling.h"
#include "harness/base/version.h"
#include "harness/cli/subcommand.h"
#include "harness/launch/runtime_runner.h"
#include "harness/launch/self_test.h"
#include "harness/workload/training.h"
#include "reports/escape.h"

static const rk_command *const commands[] = {
    &rk_list_command,  &rk_repro_command,    &rk_run_command,    &rk_shrink_command,
    &rk_exec_command,  &rk_compare_command,  &rk_report_command, &rk_merge_command,
    &rk_train_command, &rk_diagnose_command, &rk_doctor_command};

static const rk_rank_program *const rank_programs[] = {&rk_cell_program, &rk_training_program,
                                                       &rk_self_test_program, NULL};

static void print_overview(FILE *stream) {
    fputs("Rankle replays bugs of distributed training on any topology.\n\n"
          "Usage: rankle COMMAND [OPTION...]\n\nCommands:\n",
          stream);
    for (int i = 0; i < RK_LENGTH(commands); i++)
        fprintf(stream, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExamples:\n"
          "  rankle repro pipeline-receive-before-drain\n"
          "  rankle run sync-batchnorm --topology dp=6,bn=3\n"
          "  rankle exec --world 2,4 -- python train.py\n"
          "  rankle report --baseline previous --out report.html\n\n"
          "`rankle COMMAND --help` says more, and `rankle --version` names this build.\n",
          stream);
}

static void print_help(const rk_command *command) {
    const char *operands = command->operands ? command->operands : "";
    printf("Usage: rankle %s%s%s%s\n\n%s\n\nOptions:\n", command->name, operands[0] ? " " : "",
           operands, strstr(operands, "[OPTION...]") ? "" : " [OPTION...]", command->description);
    rk_print_options(stdout, command->options);
    printf("\nExamples:\n%s", command->examples);
}

static const rk_command *find_command(const char *name, rk_error *error) {
    rk_nearest nearest = {.typed = name};
    for (int i = 0; i < RK_LENGTH(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
        rk_nearest_offer(&nearest, commands[i]->name);
    }
    if (rk_nearest_slip(&nearest))
        rk_error_set(error, RK_INVALID, "there is no command '%s'; did you mean '%s'?", name,
                     nearest.best);
    else
        rk_error_set(error, RK_INVALID, "there is no command '%s'; `rankle --help` lists them",
                     name);
    return NULL;
}

static rk_status dispatch(char **arguments, rk_exit_code *code, rk_error *error) {
    const char *name = arguments[1];
    if (strcmp(name, RK_RANK_ARGUMENT) == 0)
        return rk_serve_as_member(arguments, rank_programs, error);
    if (strcmp(name, "--version") == 0) {
        printf("rankle %s\n", rk_build_version());
        return RK_OK;
    }
    bool wants_help =
        strcmp(name, "help") == 0 || strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0;
    if (wants_help && !arguments[2]) {
        print_overview(stdout);
        return RK_OK;
    }
    const rk_command *command = find_command(wants_help ? arguments[2] : name, error);
    if (!command)
        return error->status;
    rk_options options;
    rk_status status = rk_parse_options(&options, arguments, command->options, error);
    if (status != RK_OK)
        rk_error_prefix(error, "%s", command->name);
    else if (wants_help || (options.given & RK_OPTION_HELP))
        print_help(command);
    else
        status = command->run(&options, code, error);
    rk_options_close(&options);
    return status;
}

static rk_exit_code exit_code_for(rk_status status) {
    switch (status) {
    case RK_INVALID:
    case RK_BAD_SHAPE:
    case RK_UNSUPPORTED:
        return RK_EXIT_BAD_INPUT;
    case RK_SYSTEM:
        return RK_EXIT_UNAVAILABLE;
    default:
        return RK_EXIT_FAILED;
    }
}

static void mask_closed_pipes(int how) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigprocmask(how, &signals, NULL);
}

static void prepare_process(void) {
    // A closed standard stream stays unwritable, and no file of ours gets its number.
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
    uselocale(newlocale(LC_ALL_MASK, "C", NULL)); // which outlasts any library's setlocale
    signal(SIGXFSZ, SIG_IGN);     // so that a write past `ulimit -f` fails as on a full disk
    mask_closed_pipes(SIG_BLOCK); // until the command has put its work away
    setvbuf(stderr, NULL, _IOLBF, 0);
}

int main(int count, char **arguments) {
    prepare_process();
    if (count < 2) {
        print_overview(stderr);
        return RK_EXIT_BAD_INPUT;
    }
    rk_exit_code code = RK_EXIT_AS_EXPECTED;
    rk_error error = {0};
    rk_status status = dispatch(arguments, &code, &error);
    bool is_printed = fflush(stdout) == 0 && !ferror(stdout);
    if (status == RK_OK || status == RK_ABORTED)
        mask_closed_pipes(SIG_UNBLOCK);
    if (!is_printed && status == RK_OK)
        status = rk_error_set(&error, RK_INVALID, "cannot write to standard output: %s",
                              strerror(errno));
    if (status != RK_OK) {
        fputs("rankle: ", stderr);
        rk_write_text(stderr, RK_FOR_TERMINAL, error.message);
        fputc('\n', stderr);
        code = exit_code_for(status);
    }
    rk_deliver_pending_signal();
    return code;
}

#include "reports/summary.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { NO_TROUBLE, SKIPPED, WENT_WRONG };
enum { FAULTY_COLUMN = 30, WIDEST_TOPOLOGY = 48 };

void rk_tally_add(rk_tally *tally, const rk_result *result) {
    tally->passed += strcmp(result->verdict, "pass") == 0;
    tally->failed += strcmp(result->verdict, "fail") == 0;
    tally->skipped += strcmp(result->verdict, "skip") == 0;
    tally->errors += strcmp(result->verdict, "error") == 0;
}

int64_t rk_tally_total(const rk_tally *tally) {
    return tally->passed + tally->failed + tally->skipped + tally->errors;
}

void rk_summary_add(rk_summary_row *row, const rk_result *result) {
    bool faulty = strcmp(result->variant, "faulty") == 0;
    rk_tally_add(faulty ? &row->faulty : &row->fixed, result);
    if (faulty)
        row->expected = result->expected;
    int trouble = !result->reason                        ? NO_TROUBLE
                  : strcmp(result->verdict, "skip") == 0 ? SKIPPED
                                                         : WENT_WRONG;
    bool earlier = result->seed < row->seed || (result->seed == row->seed && faulty);
    if (trouble == NO_TROUBLE || trouble < row->trouble || (trouble == row->trouble && !earlier))
        return;
    const char *message = rk_result_finding_message(result);
    row->trouble = trouble;
    row->variant = result->variant;
    row->seed = result->seed;
    snprintf(row->detail, sizeof row->detail, "%s%s%s", result->reason, message ? ": " : "",
             message ? message : "");
}

static void print_entry(const rk_terminal *terminal, const rk_tally *tally, const char *if_passed,
                        const char *color, int width) {
    char text[64];
    int64_t wrong = tally->failed + tally->errors;
    const char *word = tally->failed ? "FAIL" : "ERROR";
    if (wrong && rk_tally_total(tally) > 1)
        snprintf(text, sizeof text, "%s (%" PRId64 " of %" PRId64 ")", word, wrong,
                 rk_tally_total(tally));
    else
        snprintf(text, sizeof text, "%s",
                 wrong            ? word
                 : tally->passed  ? if_passed
                 : tally->skipped ? "skipped"
                                  : "-");
    color = wrong ? terminal->red : tally->passed ? color : terminal->yellow;
    fprintf(terminal->stream, "%s%-*s%s", color, width, text, terminal->plain);
}

static void print_table(const rk_terminal *terminal, const rk_summary_row *rows, int count) {
    FILE *out = terminal->stream;
    int width = (int)strlen("case and topology");
    for (int i = 0; i < count; i++) {
        int length = (int)strlen(rows[i].topology);
        width = length > width && length <= WIDEST_TOPOLOGY ? length : width;
    }
    fprintf(out, "%s%-*s%-*s%s%s\n", terminal->dim, width + 4, "case and topology", FAULTY_COLUMN,
            "faulty", "fixed", terminal->plain);
    for (const rk_summary_row *row = rows; row < rows + count; row++) {
        if (row == rows || strcmp(row->case_name, row[-1].case_name) != 0)
            fprintf(out, "%s%s%s\n", terminal->bold, row->case_name, terminal->plain);
        char shown[64];
        snprintf(shown, sizeof shown, "shown: %s", row->expected ? row->expected : "");
        fprintf(out, "  %-*s  ", width, row->topology);
        print_entry(terminal, &row->faulty, row->expected ? shown : "hidden",
                    row->expected ? terminal->green : terminal->dim, FAULTY_COLUMN);
        print_entry(terminal, &row->fixed, "clean", terminal->green, 0);
        fputc('\n', out);
    }
}

// After `before`, and quoted if a shell would change it.
static void print_word(FILE *stream, const char *before, const char *word) {
    bool plain = true;
    for (const char *letter = word; *letter; letter++)
        plain = plain && (isalnum((unsigned char)*letter) || strchr("%+,-./:=@_", *letter));
    fprintf(stream, "%s%s", before, plain ? "" : "'");
    for (const char *letter = word; *letter; letter++)
        fputs(*letter == '\'' ? "'\\''" : (char[]){*letter, '\0'}, stream);
    fputs(plain ? "" : "'", stream);
}

void rk_print_replay(FILE *stream, rk_invocation invocation, const char *case_name,
                     const char *topology, int64_t seed) {
    print_word(stream, "  ", invocation.program);
    fprintf(stream, " repro %s --topology %s --seed %" PRId64, case_name, topology, seed);
    if (invocation.backend)
        print_word(stream, " --backend ", invocation.backend);
    if (invocation.device)
        print_word(stream, " --device ", invocation.device);
    if (invocation.gpus)
        print_word(stream, " --gpus ", invocation.gpus);
    if (invocation.hostfile)
        print_word(stream, " --hostfile ", invocation.hostfile);
    for (int i = 0; i < invocation.mpirun_argument_count; i++)
        print_word(stream, " --mpirun-arg ", invocation.mpirun_arguments[i]);
    if (invocation.timeout > 0)
        fprintf(stream, " --timeout %g", invocation.timeout);
    fputc('\n', stream);
}

void rk_print_summary(const rk_terminal *terminal, const rk_summary_row *rows, int count,
                      rk_invocation invocation) {
    FILE *out = terminal->stream;
    print_table(terminal, rows, count);
    for (int trouble = SKIPPED; trouble <= WENT_WRONG; trouble++)
        for (const rk_summary_row *row = rows; row < rows + count; row++) {
            if (row->trouble != trouble)
                continue;
            if (trouble == SKIPPED)
                fprintf(out, "\n%sskipped%s %s on %s\n", terminal->yellow, terminal->plain,
                        row->case_name, row->topology);
            else
                fprintf(out, "\n%s%s%s %s on %s, %s variant\n", terminal->red,
                        row->faulty.failed || row->fixed.failed ? "FAILED" : "ERROR",
                        terminal->plain, row->case_name, row->topology, row->variant);
            rk_print_paragraph(terminal, "", 2, row->detail);
            if (trouble == WENT_WRONG)
                rk_print_replay(out, invocation, row->case_name, row->topology, row->seed);
        }
    fputc('\n', out);
}

void rk_print_tally(const rk_terminal *terminal, const rk_tally *tally) {
    FILE *out = terminal->stream;
    bool red = tally->failed || tally->errors || !tally->passed;
    int64_t total = rk_tally_total(tally);
    fprintf(out, "%s%" PRId64 " cell%s: %" PRId64 " pass, %" PRId64 " fail",
            red ? terminal->red : terminal->green, total, total == 1 ? "" : "s", tally->passed,
            tally->failed);
    if (tally->errors)
        fprintf(out, ", %" PRId64 " error", tally->errors);
    if (tally->skipped)
        fprintf(out, ", %" PRId64 " skip", tally->skipped);
    fputs(terminal->plain, out);
}
